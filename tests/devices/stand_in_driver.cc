// The first calls of NVIDIA's driver, with answers that a test chooses.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int stand_in_version = 99000, stand_in_status = 0;

int cuDriverGetVersion(int* version) {
  *version = stand_in_version;
  return 0;
}

int cuInit(unsigned /*flags*/) { return stand_in_status; }

int cuGetErrorString(int /*status*/, const char** text) {
  *text = "the card is unplugged";
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
