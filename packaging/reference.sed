# Prepares a header for Doxygen. Its opening comment describes the file.
1s|^// |/// @file\n/// |
# Header names and placeholders in comments are not HTML.
\|///|s|<([a-z][a-z_/.]*)>|\\<\1\\>|g
# Members under this comment are left out, up to the next blank line.
\|/// For Ebb's own use|,/^$|^};/{/^};/!s/.*//}
# Private base classes leave ebb::detail, so that their members are listed where they are inherited.
/^class (ShardedBytes|WeightedLayer|NormLayer) \{/,/^\};/{s/^class/} class/;s/^\};/}; namespace detail {/}
s/public detail::/public /
