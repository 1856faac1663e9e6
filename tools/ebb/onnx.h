// ONNX files among the files of arrays. The build chooses onnx.cc or no_onnx.cc.
#pragma once

#include "framework/formats/array_files.h"

namespace ebb::command {

void read_onnx_initializers(const std::string& path, const detail::TakeArray& take,
                            const detail::ExcuseArray& excuse, const detail::WantArray& want);

/// read_array_file, which also takes the initializers of an .onnx file.
inline detail::ArrayFileInfo read_arrays(const std::string& path, const detail::TakeArray& take,
                                         const detail::ExcuseArray& excuse,
                                         const detail::WantArray& want = {}) {
  if (detail::extension_of(path) != ".onnx")
    return detail::read_array_file(path, take, excuse, want);
  read_onnx_initializers(path, take, excuse, want);
  return {"onnx"};
}

}  // namespace ebb::command
