"""Names, literals and comments in C++."""

from __future__ import annotations

from opgen.model.dtypes import DTYPES

_RESERVED = frozenset("""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
    alloca assert errno linux offsetof setjmp stderr stdin stdout unix va_arg va_end va_start
    int64_t
""".split())  # fmt: skip  # noqa: SIM905
# A namespace can't share a name with a global. These are the ones that a library may well choose.
_C_FUNCTIONS = frozenset("""
    abs access clock cos div erf exp floor free gamma index link log main nan pipe pow rand random
    read remainder round select signal sin sleep sqrt stat sync system tan tanh time write
""".split())  # fmt: skip  # noqa: SIM905
_WINDOWS_MACROS = frozenset(
    ("cdecl", "environ", "far", "hyper", "IN", "interface", "near", "pascal", "small")
)
_LONGEST_LITERAL = 2_000  # in bytes, well within MSVC's limit even if each is escaped


def _is_reserved_everywhere(name: str) -> bool:
    return name in _RESERVED or (name.isupper() and len(name) > 2) or name.startswith("__")


def is_reserved(name: str) -> bool:
    """A keyword, or what may be a macro."""
    return _is_reserved_everywhere(name) or name in _WINDOWS_MACROS


def identifier(name: str) -> str:
    """A name that the user's code spells too, and so changes only if it must."""
    return f"{name}_" if _is_reserved_everywhere(name) else name


def namespace(name: str) -> str:
    return f"{name}_" if name in _C_FUNCTIONS else identifier(name)


def string(text: str) -> str:
    def escape(byte: int) -> str:
        if chr(byte) in '"\\':
            return "\\" + chr(byte)
        return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"

    data = text.encode()
    pieces = [data[i : i + _LONGEST_LITERAL] for i in range(0, len(data), _LONGEST_LITERAL)]
    joined = '" "'.join("".join(map(escape, piece)) for piece in pieces)
    return '"' + joined.replace("??", "?\\?") + '"'  # `??` could start a trigraph


def comment(text: str) -> str:
    """One line that no character of `text` can end or continue."""
    line = "".join(char if char.isprintable() else " " for char in text).replace("??", "? ?")
    line = line.rstrip()
    return f"// {line}." if line.endswith("\\") else f"// {line}"


def real(number: float) -> str:
    return repr(float(number)).replace("inf", "infinity")


def dtype(name: str) -> str:
    return f"ScalarType::{DTYPES[name][0]}"
