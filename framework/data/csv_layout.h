// Finding the table among a file's records: past any title, and with or without a header.
#pragma once

#include <ebb/csv.h>

#include "framework/data/csv_records.h"

namespace ebb::detail {

struct CsvLayout {
  std::size_t width = 0;
  const CsvRecords::Record* header = nullptr;
  bool has_row_names = false;                 ///< The header lacks a field for the first column.
  std::vector<CsvRecords::Record> rows = {};  ///< at least one, each with `width` fields
};

/// Errors give only a reason; see naming_file().
CsvLayout find_layout(const CsvRecords& records, const CsvOptions& options);
/// Whether the first of `rows`, which have `width` fields, holds names. Throws if that is in doubt.
bool starts_with_header(const CsvRecords& records, std::span<const CsvRecords::Record> rows,
                        std::size_t width, const CsvOptions& options);

}  // namespace ebb::detail
