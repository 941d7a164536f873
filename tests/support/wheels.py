import zipfile


def write_wheel(folder):
    """A package that needs no index. Returns its requirement."""
    folder.mkdir(exist_ok=True)
    wheel, info = folder / "their_lib-1.0-py3-none-any.whl", "their_lib-1.0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("their_lib.py", "ANSWER = 42\n")
        archive.writestr(
            f"{info}/METADATA", "Metadata-Version: 2.1\nName: their-lib\nVersion: 1.0\nRequires-Dist: numpy\n"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return f"their-lib @ {wheel.as_uri()}"
