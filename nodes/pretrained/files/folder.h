// Finding a model's folder, and its files.
#pragma once

#include <filesystem>
#include <string>

namespace ebb::pretrained {

/// `name` is a folder, that of a repository in the hub's cache, or the name of one that is there.
std::filesystem::path find_folder(const std::string& name);
/// The first of these that the folder has. If it has none, that is an error.
std::string find_file(const std::filesystem::path& folder,
                      std::initializer_list<const char*> names);
/// Creates it if need be. One of the hub's cache is an error, since its files are shared.
std::filesystem::path folder_to_write(const std::string& path);

}  // namespace ebb::pretrained
