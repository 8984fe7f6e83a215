from finer.runtime.terminal import table


def test_columns_line_up_by_their_width_on_screen():
    assert table([("type", "n"), ("病名", 1200), ("AGE", 7, "rare")], "<><") == [
        "type     n",
        "病名  1200",
        "AGE      7  rare",
    ]


def test_a_cell_is_never_markup_a_control_sequence_or_cut(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "word " * 500 + "end"
    assert table([("[bold]a[/] :smile:", "b\x1b[2J\nc", long)], "<<<") == [
        f"[bold]a[/] :smile:  b\\x1b[2J\\nc  {long}"
    ]
