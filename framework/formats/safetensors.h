// Writing a safetensors file, and finding its header.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "framework/files/input_file.h"
#include "framework/formats/safetensors_header.h"

namespace ebb::detail {

/// Puts the row-major bytes of `entries[entry]`, from byte `offset` on, in all of `chunk`.
using FillChunk =
    std::function<void(std::size_t entry, std::size_t offset, std::span<std::byte> chunk)>;

/// Replaces the file atomically and durably: after any failure, or an exception from `fill`, the
/// old one is whole. Chunks are a few MB at most, aligned, and hold whole elements. Entries are
/// filled widest type first, so that each is aligned in the file, and otherwise in the given order.
/// If the metadata's "format" is "ebb", it gets a "checksum".
void write_safetensors(const std::string& path, std::span<const TensorEntry> entries,
                       const Metadata& metadata, const FillChunk& fill);

/// The header's text. The error for a file of another kind says what it looks like.
std::string read_safetensors_header(const InputFile& file);

// Ebb's checksum is the CRC-32 of the whole file, taken with its own eight digits as zeros.
std::uint32_t crc_of_blank_header(std::string text);
std::uint32_t continue_crc(std::uint32_t crc, std::span<const std::byte> bytes);

}  // namespace ebb::detail
