// Finding the tensors in a file of torch.save, without running anything that the file asks for.
#pragma once

#include "framework/files/zip.h"
#include "framework/formats/safetensors_header.h"

namespace ebb::detail {

/// Whether a file that begins with `start` is a zip archive, or of PyTorch before 1.6.
bool may_be_pytorch(std::string_view start);
bool is_pytorch_archive(const ZipReader& archive);

/// The keys of nested dictionaries and the positions in lists are joined by dots, and all that is
/// not a tensor is left out. Offsets are from the file's start. It adds the file's checksums to
/// `summed`. Errors may give only a reason; see naming_file().
std::vector<StoredTensor> list_pytorch_file(const InputFile& file,
                                            std::vector<SummedRange>& summed);

}  // namespace ebb::detail
