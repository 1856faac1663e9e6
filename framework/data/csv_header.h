// Telling whether a table's first record holds names or values.
#pragma once

#include <ebb/csv.h>

#include "framework/data/csv_records.h"

namespace ebb::detail {

/// Each of `rows` has `width` fields. Where the evidence is mixed, the error names the option that
/// settles it.
bool starts_with_header(const CsvRecords& records, std::span<const CsvRecords::Record> rows,
                        std::size_t width, const CsvOptions& options);

}  // namespace ebb::detail
