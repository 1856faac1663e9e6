// The back end that computes on the host's processor.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "devices/cpu/routines.h"
#include "devices/primitives/backend.h"

namespace ebb::detail {

/// The instruction sets that this build and this processor both have, best first.
std::vector<std::string> cpu_instruction_sets();

/// `instruction_set` is one of the above, or empty for the best.
std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options,
                                          std::string_view instruction_set = {});

/// A whole recurrence as one kernel. `alone` is a pool of one thread, for the statements of a
/// thread that already has a share of the rows.
std::unique_ptr<Kernel> make_cpu_loop(const Loop& loop, const Routines& routines, ThreadPool& pool,
                                      ThreadPool& alone);

/// As Backend::fuses.
bool gains_from_phases(const RowShape& shape, int threads);
/// For a program with reductions, of any shape in which no input numbers the rows. With a
/// `product`, it runs the chain of the two.
std::unique_ptr<Kernel> make_cpu_phases(const Program& program, const Routines& routines,
                                        ThreadPool& pool, ThreadPool& alone,
                                        const Product* product = nullptr);

/// On the module of spectral/, which they load. It has no Cholesky decomposition.
std::unique_ptr<Kernel> make_spectral_kernel(const Decomposition& shape, const InstructionSet& set,
                                             ThreadPool& pool);
std::unique_ptr<Kernel> make_spectral_kernel(const Fourier& shape, const InstructionSet& set,
                                             ThreadPool& pool);

}  // namespace ebb::detail
