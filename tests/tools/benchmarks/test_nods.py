from mocostream.tools.benchmarks.nods import command


def test_a_row_of_the_table_ranks_the_three_reconstructions(capsys):
    command(nod_deg=[8], gap_percent=None, matrix=48, repeats=1, seed=100, device="cpu")
    uncorrected, slice_by_slice, in_3d = map(float, capsys.readouterr().out.splitlines()[-1].split("|")[3:6])
    assert in_3d < slice_by_slice < uncorrected
