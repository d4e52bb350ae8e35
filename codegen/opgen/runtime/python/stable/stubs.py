"""A stable binary can raise only RuntimeError, so a stub's error is known by its first words."""

_PREFIX = "not implemented: "


def raise_if_unimplemented(error: RuntimeError) -> None:
    if str(error).startswith(_PREFIX):
        raise NotImplementedError(str(error).removeprefix(_PREFIX)) from None
