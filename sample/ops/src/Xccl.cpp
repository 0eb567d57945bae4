#include <oneapi/ccl.hpp>

extern "C" int minitorch_oneccl_year() { return ccl::get_library_version().major; }
