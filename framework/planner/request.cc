// Finds the nodes that a request needs, by a depth-first walk that stops at stored values.
#include "framework/planner/request.h"

#include <algorithm>

namespace ebb::detail {

BackwardLock::~BackwardLock() {
  for (ModelState* model : models_) model->in_backward.clear(std::memory_order_release);
  models_.clear();
}

void BackwardLock::claim(ModelState& model) {
  if (std::ranges::find(models_, &model) != models_.end()) return;
  models_.push_back(&model);
  if (!model.in_backward.test_and_set(std::memory_order_acquire)) return;
  models_.pop_back();
  fail_at(where_,
          "backward: another thread is adding to the same model's gradients; let one "
          "thread at a time call backward, or give each its own model");
}

void Selector::begin(const Tape& tape) {
  tape_ = &tape;
  request_.key.clear();
  request_.bindings.clear();
  request_.nodes.clear();
  pending_.clear();
  if (++epoch_ == 0) {
    visits_.assign(visits_.size(), {});
    epoch_ = 1;
  }
  if (visits_.size() < tape.size()) visits_.resize(tape.size());
}

const Request& Selector::read(const Tape& tape, std::span<const NodeId> targets) {
  begin(tape);
  backward_ = false;
  for (const NodeId target : targets) visits_[target].target = epoch_;
  for (const NodeId target : targets) list(target);
  request_.key.push_back(Request::no_loss);
  return request_;
}

const Request& Selector::backward(const Tape& tape, NodeId loss,
                                  std::span<const ParameterBinding> bindings, const Scope* only,
                                  BackwardLock& lock) {
  begin(tape);
  backward_ = true;
  bindings_ = bindings;
  only_ = only;
  lock_ = &lock;
  visits_[loss].target = epoch_;
  if (tape.has_cuts()) mark_gradient_paths(loss);
  list(loss);
  request_.key.push_back(visits_[loss].entry);
  return request_;
}

/// Behind a cut such as detach, only values are needed, however trainable the nodes there are.
void Selector::mark_gradient_paths(NodeId loss) {
  frontier_.assign(1, loss);
  while (!frontier_.empty()) {
    const NodeId id = frontier_.back();
    frontier_.pop_back();
    const NodeId head = id - (*tape_)[id].output;
    if (!(*tape_)[head].has(Node::trainable) || visits_[head].on_path == epoch_) continue;
    visits_[head].on_path = epoch_;
    for (const NodeId operand : tape_->operands(head)) frontier_.push_back(operand);
  }
}

bool Selector::on_gradient_path(NodeId head) const {
  return backward_ && (*tape_)[head].has(Node::trainable) &&
         (!tape_->has_cuts() || visits_[head].on_path == epoch_);
}

void Selector::list(NodeId root) {
  if (visits_[root].listed != epoch_) enter(root);
  while (!pending_.empty()) {
    Pending& top = pending_.back();
    while (top.next != top.end && visits_[*top.next].listed == epoch_) ++top.next;
    if (top.next != top.end) {
      enter(*top.next++);
    } else {
      add_op(top.head);
      pending_.pop_back();
    }
  }
}

void Selector::enter(NodeId id) {
  const Node& node = (*tape_)[id];
  const NodeId head = id - node.output;
  // A stored op is still needed as an op if a gradient must pass through it.
  if (node.value && (node.has(Node::parameter) || !on_gradient_path(head))) {
    add_entry(id, Request::leaf);
    request_.key.push_back(node.type);
  } else {
    const std::span<const NodeId> operands = tape_->operands(head);
    pending_.push_back({head, operands.data(), operands.data() + operands.size()});
  }
}

void Selector::add_op(NodeId head) {
  add_entry(head, 0);
  request_.key.push_back((*tape_)[head].signature);
  for (const NodeId operand : tape_->operands(head)) request_.key.push_back(visits_[operand].entry);
  for (NodeId id = head + 1; id < tape_->size() && (*tape_)[id].output > 0; ++id) {
    add_entry(id, Request::further_output);
  }
}

void Selector::add_entry(NodeId id, std::uint32_t flags) {
  const Node& node = (*tape_)[id];
  Visit& visit = visits_[id];
  if (node.value) {
    flags |= Request::stored | (node.has(Node::channels_last) ? Request::channels_last : 0U);
    if (reinterpret_cast<std::uintptr_t>(node.value) % 16 != 0) flags |= Request::unaligned;
    if (node.has(Node::parameter)) flags |= Request::parameter;
    if (node.has(Node::constant)) flags |= Request::constant;
    request_.bindings.push_back(node.value);
  } else if (node.has(Node::worth_keeping)) {
    flags |= Request::again;
  }
  if ((visit.target == epoch_ || node.has(Node::held)) && awaits_result(node)) {
    flags |= Request::wanted;
  }
  if (node.has(Node::parameter) && on_gradient_path(id)) {
    const ParameterState& parameter = *bindings_[node.operands].parameter;
    if (!only_ || contains(*only_, parameter)) {
      lock_->claim(*parameter.model);
      flags |= Request::gradient |
               (parameter.has_gradient || parameter.gradient_is_clear ? Request::adds : 0U);
      request_.bindings.push_back(parameter.gradient());
    }
  }
  visit.listed = epoch_;
  visit.entry = static_cast<std::uint32_t>(request_.nodes.size());
  request_.nodes.push_back(id);
  request_.key.push_back(flags);
}

}  // namespace ebb::detail
