import typer

from nighttrain.common.text import printable


def echo(text: object, err: bool = False) -> None:
    """All that the command line prints goes through here, since it may hold a file's name or a label."""
    typer.echo(printable(str(text)), err=err)  # noqa: TID251
