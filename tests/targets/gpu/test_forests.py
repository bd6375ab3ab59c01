import pytest
from support.forests import edge_rows, random_forest
from support.graphs import assert_close

import planish


@pytest.mark.parametrize(("shape", "is_boosted"), [((5, 9, 3), False), ((1, 1, 1), False), ((6, 3, 2), True)])
def test_tree_ensembles(shape, is_boosted, gpu):
    model = random_forest(*shape, is_boosted=is_boosted)
    program, reference = (planish.compile(model, target=target) for target in ("webgpu", "reference"))
    for count in (1, 300):
        assert_close(program(edge_rows(count)), reference(edge_rows(count)))
