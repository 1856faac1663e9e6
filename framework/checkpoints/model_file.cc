// Saving and loading parameters alone.
#include <ebb/model_file.h>

#include "framework/checkpoints/loading.h"
#include "framework/checkpoints/saving.h"
#include "framework/model/model_state.h"

namespace ebb {
namespace {

LoadReport load_model(detail::SafetensorsSet&& file, const Scope& scope,
                      const LoadOptions& options) {
  detail::Loading loading(file, detail::FileContent::model, options,
                          detail::state_of(scope).context());
  do {
    loading.take_values("", scope);
  } while (loading.untie());
  return loading.finish();
}

}  // namespace

void save(const std::string& path, const Scope& scope) try {
  detail::Saving saving;
  saving.add_values("", scope);
  saving.write(path, detail::FileContent::model);
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("save");
}

LoadReport load(const std::string& path, const Scope& scope, const LoadOptions& options) try {
  return load_model(detail::SafetensorsSet(path), scope, options);
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("load");
}

LoadReport load(std::span<const std::byte> contents, const Scope& scope,
                const LoadOptions& options) try {
  return load_model(detail::SafetensorsSet(contents), scope, options);
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("load");
}

}  // namespace ebb
