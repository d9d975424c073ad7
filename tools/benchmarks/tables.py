"""Markdown tables, printed row by row as the measurements come in."""


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*titles: object) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
