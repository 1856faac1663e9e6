// A timeline as rows, as a table and as a Chrome trace.
#include <ebb/profiler.h>
#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "devices/base/fail.h"
#include "devices/context/timeline.h"
#include "framework/files/atomic_file.h"
#include "framework/files/fields.h"
#include "framework/inspection/text_table.h"

namespace ebb {
namespace {

std::string trace_event(const detail::Timeline::Run& run, const detail::Work& work,
                        std::size_t process) {
  using detail::json_quoted;
  const std::string name = work.op.empty() ? work.kernel : work.op + ": " + work.kernel;
  return fmt::format(
      R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},)"
      R"("args":{{"line":{},"parameter":{},"bytes":{:.0f},"flops":{:.0f}}}}})",
      json_quoted(work.backward ? name + " (backward)" : name),
      work.backward ? "backward" : "forward", process, run.thread, 1e6 * run.start,
      1e6 * run.seconds, json_quoted(work.where), json_quoted(work.parameter), run.bytes,
      run.flops);
}

detail::TextRow profile_line(const ProfileRow& row, double all_seconds) {
  const auto rate = [&](double amount) {
    return amount > 0 && row.seconds > 0 ? fmt::format("{:.1f}", amount / row.seconds / 1e9) : "-";
  };
  const auto calls = static_cast<double>(row.calls);
  return {fmt::format("{:.1f}%", all_seconds > 0 ? 100 * row.seconds / all_seconds : 0),
          std::to_string(row.calls),
          detail::with_prefix(row.seconds / calls, "s"),
          row.bytes > 0 ? detail::with_prefix(row.bytes / calls, "B") : "-",
          rate(row.bytes),
          rate(row.flops),
          row.device,
          row.kernel,
          row.backward ? row.op + " backward" : row.op,
          row.where,
          row.parameter,
          row.shapes};
}

}  // namespace

Profiler::Profiler(const Context& context) : devices_(context.devices()) {
  const Device& host = context.device("cpu");
  if (std::ranges::find(devices_, host) == devices_.end()) devices_.push_back(host);
  if (detail::state_of(host).timeline) {
    detail::fail("Profiler: the context has a running profiler already; stop() that one first");
  }
  timeline_ = std::make_unique<detail::Timeline>(devices_);
  for (const Device& device : devices_) detail::state_of(device).timeline = timeline_.get();
}

Profiler::~Profiler() { stop(); }

void Profiler::stop() {
  for (const Device& device : devices_) {
    if (detail::state_of(device).timeline == timeline_.get())
      detail::state_of(device).timeline = nullptr;
  }
}

std::vector<ProfileRow> Profiler::rows() const {
  std::vector<ProfileRow> rows;
  for (const detail::Timeline::Total& total : timeline_->record().totals) {
    const detail::Work& work = total.work;
    rows.push_back({total.device, work.kernel, work.op, work.where, work.backward, work.parameter,
                    work.shapes, total.calls, total.seconds, work.bytes, work.flops});
  }
  std::ranges::sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

std::string Profiler::table(std::size_t max_rows) const {
  const std::vector<ProfileRow> all = rows();
  ProfileRow whole, rest;
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (ProfileRow* sum : {&whole, &rest}) {
      if (sum == &rest && i < max_rows) continue;
      sum->calls += all[i].calls;
      sum->seconds += all[i].seconds;
      sum->bytes += all[i].bytes;
      sum->flops += all[i].flops;
    }
  }
  std::vector<detail::TextRow> lines{{"share", "calls", "time", "bytes", "GB/s", "GFLOP/s", "on",
                                      "kernel", "op", "line", "parameter", "shapes"}};
  for (std::size_t i = 0; i < std::min(all.size(), max_rows); ++i) {
    lines.push_back(profile_line(all[i], whole.seconds));
  }
  if (rest.calls > 0) {
    rest.kernel = fmt::format("{} more", all.size() - max_rows);
    lines.push_back(profile_line(rest, whole.seconds));
  }
  return detail::text_table(lines, ">>>>>><<<<<<") +
         fmt::format("{} calls in {}; time and bytes are for one call\n",
                     fmt::group_digits(whole.calls), detail::with_prefix(whole.seconds, "s"));
}

void Profiler::write_trace(const std::string& path) const {
  const detail::Timeline::Record record = timeline_->record();
  detail::AtomicFile file(path);
  std::string text = R"({"displayTimeUnit":"ns","traceEvents":[)";
  std::map<std::string, std::size_t> processes;
  for (const detail::Timeline::Run& run : record.runs) {
    const detail::Timeline::Total& total = record.totals[run.total];
    text += processes.empty() ? "\n" : ",\n";
    const auto [process, is_new] = processes.try_emplace(total.device, processes.size() + 1);
    if (is_new) {
      text += fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}},)",
                          process->second, detail::json_quoted(total.device));
    }
    text += trace_event(run, total.work, process->second);
    if (text.size() < (1 << 20)) continue;
    file.write(std::as_bytes(std::span(text)));
    text.clear();
  }
  text += "\n]}\n";
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  return out << profiler.table();
}

}  // namespace ebb
