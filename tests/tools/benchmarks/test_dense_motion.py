from dataclasses import replace

from mocostream.tools.benchmarks import nonrigid_cases as cases


def test_true_first_fields_end_nearest_to_the_truth():
    protocol = replace(cases.BREATHING, matrix=48, coils=1, shots=6, lines=14, shift_px=5)
    *others, best_case = cases.score_scan("nonrigid", protocol, 0)
    assert all(0 < corrected < 0.6 * uncorrected for corrected, uncorrected, *_ in (*others, best_case))
    assert best_case[2] < 0.9 * min(row[2] for row in others)
