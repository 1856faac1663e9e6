// Saving and loading parameters alone.
#include <ebb/model_file.h>

#include "framework/checkpoints/loading.h"
#include "framework/checkpoints/saving.h"
#include "framework/model/model_state.h"

namespace ebb {
namespace {

/// `source` is a path, or a file's contents.
LoadReport load_model(const auto& source, const Scope& scope, const LoadOptions& options) try {
  detail::SafetensorsSet file(source);
  detail::Loading loading(file, detail::FileContent::model, options,
                          detail::state_of(scope).context());
  do {
    loading.take_values("", scope);
  } while (loading.untie());
  return loading.finish();
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("load");
}

}  // namespace

void save(const std::string& path, const Scope& scope) try {
  detail::Saving saving;
  saving.add_values("", scope);
  saving.write(path, detail::FileContent::model);
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("save");
}

LoadReport load(const std::string& path, const Scope& scope, const LoadOptions& options) {
  return load_model(path, scope, options);
}

LoadReport load(std::span<const std::byte> contents, const Scope& scope,
                const LoadOptions& options) {
  return load_model(contents, scope, options);
}

}  // namespace ebb
