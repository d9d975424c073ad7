from mocostream.tools.benchmarks import live


def test_the_tables_count_what_came_back(capsys, monkeypatch):
    monkeypatch.setattr(live, "which", lambda _: None)
    live.command(matrix=48, pause=0, repeats=1, soak=5)
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.strip().splitlines()]
    assert [row[0] for row in rows[2:4]] == ["1", "8"] and all(float(row[-1]) < 0.005 for row in rows[2:4])
    assert [row[:3] for row in rows[-2:]] == [["5", "1", "4 of 4"], ["5", "0", "5 of 5"]]
