"""The records and flags are those of the `ismrmrd` package."""

import ismrmrd

from mocostream.gadgets.mrd.records import READOUT_HEAD, Flag
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD


def test_the_records_are_the_formats():
    assert ismrmrd.hdf5.acquisition_header_dtype == READOUT_HEAD
    assert ismrmrd.hdf5.waveform_header_dtype == WAVEFORM_HEAD


def test_every_kind_of_readout_has_a_flag():
    kinds = {1 << (bit - 1) for name, bit in vars(ismrmrd).items() if name.startswith("ACQ_IS_")}
    assert kinds == set(Flag) - {Flag.LAST_IN_SLICE}
