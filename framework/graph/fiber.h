// A function with a stack of its own, which takes turns with its caller on one thread.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace ebb::detail {

class Fiber {
 public:
  /// As much as a thread has, since a fiber may plan and call a vendor's library. Only the pages
  /// that it touches take memory.
  static constexpr std::size_t stack_bytes = 8 << 20;

  /// `body(argument)` starts with the first resume(), and again with each one after it has
  /// returned. It must not throw.
  Fiber(void (*body)(void*), void* argument);
  /// The body must not be under way.
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  /// Runs the body until it yields or returns.
  void resume();
  /// From within the body.
  void yield();

 private:
  /// What the C++ ABI keeps for each thread: the exceptions being handled, and those under way.
  struct Exceptions {
    void* caught = nullptr;
    unsigned uncaught = 0;
  };
  /// One of the two sides of a switch.
  struct Side {
    ucontext_t context{};
    Exceptions exceptions;
    // For the sanitizers.
    const void* stack = nullptr;
    std::size_t bytes = 0;
    void* fiber = nullptr;
  };

  static void start(unsigned high, unsigned low);
  static void switch_sides(Side& from, Side& to);

  void (*body_)(void*);
  void* argument_;
  void* memory_;
  Side own_, caller_;
};

}  // namespace ebb::detail
