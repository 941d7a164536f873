"""Why an image is skipped."""


class UnreadableImage(Exception):
    """The message is the reason; the caller knows the file's name."""


def refuse_oversized(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise UnreadableImage(f"{width} × {height} pixels is over the limit of {max_pixels:,}")
