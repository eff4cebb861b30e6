"""Names and messages from a model, as they may stand in C."""

import re
from collections.abc import Callable, Iterable

# In lower case: the keywords of C and C++, and the types and macros of common headers that a name would upset.
RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
    contract_assert decltype default delete do double dynamic_cast else enum errno explicit export extern false float
    for friend goto i386 if imaginary inline int linux long math_errhandling mutable namespace new noexcept noreturn not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
    signed sizeof static static_assert static_cast stderr stdin stdout struct switch template this thread_local throw
    true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while
    xor xor_eq int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t""".split()
)


def identifier(name: str) -> str:
    """It is in lower case, since most macros are not."""
    word = "_".join(re.findall("[a-z0-9]+", name.lower()))
    return word if word[:1].isalpha() else f"x{word}"


def identifiers(
    names: Iterable[str], taken: Iterable[str] = (), uses: Callable[[str], list[str]] = lambda word: [word]
) -> dict[str, str]:
    """An identifier for each name, none of whose `uses` is taken. Names that need no change are served first."""
    found, taken = dict[str, str](), {*taken, *RESERVED}
    for name in sorted(names, key=lambda name: (name != identifier(name) or not taken.isdisjoint(uses(name)), name)):
        word, count = identifier(name), 1
        while not taken.isdisjoint(uses(word)):
            count += 1
            word = f"{identifier(name)}_{count}"
        taken.update(uses(found.setdefault(name, word)))
    return found


def quoted(text: str) -> str:
    """A string literal, which is also safe inside a comment: it has no `*`, and no `?` to make a trigraph."""
    escaped = re.sub(rb'[^ -~]|["\\*?]', lambda found: b"\\%03o" % ord(found[0]), encoded(text))
    return f'"{escaped.decode()}"'


def encoded(text: str) -> bytes:
    """Without the zero that would end it in C."""
    return text.encode(errors="backslashreplace").replace(b"\0", b"\\0")
