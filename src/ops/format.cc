// fmt's own code, compiled once from its headers. In its header-only mode, every file that makes a
// message would compile it again, which takes several times as long as the rest of that file.
#include <fmt/format-inl.h>

namespace fmt::detail {

// format.h leaves these to the library's source file.
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
#if FMT_VERSION >= 100000 && FMT_VERSION < 110100
template void vformat_to<char>(buffer<char>&, string_view, vformat_args<char>::type, locale_ref);
#endif

}  // namespace fmt::detail
