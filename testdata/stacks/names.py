"""Keeps busy under functions whose names are not Latin."""


def 𠮷野家() -> None:
    while True:
        pass


def 计算() -> None:
    𠮷野家()


def считать() -> None:
    计算()


print("ready", flush=True)
считать()
