from ..support import ROOT, run_python


def test_on_a_stand_in():
    output = run_python(
        """
        import torch, initfast.torch as init
        from tests.torch import accelerator, stand_in

        for check in accelerator.CHECKS:
            check(stand_in.DEVICE, stand_in.allocated)

        def draw():
            torch.manual_seed(0)
            return torch.empty(9, device=stand_in.DEVICE).normal_().cpu()

        stock, stand_in.module.capturing = draw(), True
        with init.fast_init():
            print(torch.equal(draw(), stock))
            stand_in.module.capturing = False
            print(torch.equal(draw(), stock))
    """,
        cwd=ROOT,
    )
    assert output.split() == ["True", "False"]
