"""The short way through a repeated call gives what the general way gives."""

import numpy as np
import pytest

import planish
from planish.base.errors import InputError


def test_repeated_calls_follow_their_feeds_and_still_find_errors():
    table = np.arange(10, dtype=np.float32)
    program = planish.compile(lambda at: planish.ops.take(table, at), inputs={"at": "i64[N]"})
    feeds = [np.array(at) for at in ([1, 2], [3, 4], [5, 6], [7], [8], [9], [0, 1])]
    feeds[3:3] = [np.arange(4)[::2], np.array([2, 3], ">i8")]
    results = [program.run({"at": at})["output_0"] for at in feeds]
    assert [y.tolist() for y in results] == [at.tolist() for at in feeds]

    for _ in range(2):
        program.run({"at": feeds[0]})
    assert program.whole().executable.shortcut({"at": feeds[1]})["output_0"].tolist() == [3, 4]
    for wrong in ({"at": feeds[0], "other": 1}, {"other": feeds[0]}, {"at": np.array([1, 10])}):
        with pytest.raises(InputError):
            program.run(wrong)
    assert program.run({"at": feeds[2]})["output_0"].tolist() == [5, 6]
