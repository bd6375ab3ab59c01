import pytest
from support.torch_peer import Calls, assert_same, normal, torch

import planish


def test_an_input_that_requires_a_gradient_is_refused():
    program, x = planish.compile(Calls(torch.sin), inputs=["f32[3]"]), normal(3).requires_grad_()
    with pytest.raises(planish.PlanishError, match="inference only"):
        program(x)
    with torch.no_grad():
        assert_same(program(x), x.sin())
