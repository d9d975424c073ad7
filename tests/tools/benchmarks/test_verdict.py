from mocostream.tools.benchmarks import verdict


def test_each_generated_scan_is_counted_once(capsys):
    verdict.command(heads=1, seed=3)
    rows = [line.strip("| ").split("|") for line in capsys.readouterr().out.splitlines() if "|" in line][2:]
    assert [int(row[1]) for row in rows] == [sum(map(int, row[3:])) for row in rows]
    assert int(rows[0][3]) == 1 == sum(int(row[1]) for row in rows[1:])
