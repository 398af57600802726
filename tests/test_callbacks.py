import pytest
import stand_in
import torch
from cases import assert_same
from data import randn, tiny_esm, tokens, walks
from launch import torchrun

import torchshape as ts

lightning = pytest.importorskip("lightning")
pd = pytest.importorskip("pandas")
events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
from torchshape.integrations.lightning import ProbeCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
LENGTHS = [14, 9, 20]
BATCHES = [tokens(LENGTHS, seed) for seed in range(8)]
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}


def metrics():
    return {"id": ts.TwoNN(), "graph": ts.GraphFiltration(k=[2, 4])}


def structures(batch):
    return {"structures": walks((batch["attention_mask"].sum(1) - 2).tolist(), 3)}


def twonn_at_layer_2(model, batches):
    with torch.no_grad():
        rows = [model.cpu().eval().esm(**batch)[0][batch["input_ids"] > 3] for batch in batches]
    return ts.functional.twonn(torch.cat(rows)).item()


def scalars_in(folder):
    log = events.EventAccumulator(str(next(folder.rglob("events.*")).parent)).Reload()
    return {tag: {event.step: event.value for event in log.Scalars(tag)} for tag in log.Tags()["scalars"]}


def loader(batches):
    return torch.utils.data.DataLoader(batches, batch_size=None)


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = tiny_esm()

    def training_step(self, batch, index):
        self.trained_on = batch["input_ids"].device
        return self.net(**batch, labels=batch["input_ids"]).loss

    def validation_step(self, batch, index):
        self.net(**batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class AnyDevice(lightning.pytorch.accelerators.CPUAccelerator):
    def setup_device(self, device):
        """Lightning's own refuses all but the CPU."""


def placed_on(device):
    """The arguments of a Trainer that runs on ``device``."""
    if device.type != stand_in.NAME:
        return {"accelerator": device.type, "devices": 1}
    return {"strategy": lightning.pytorch.strategies.SingleDeviceStrategy(device, AnyDevice())}


def test_lightning_logs_every_n_steps_and_at_validation(tmp_path, device):
    def fit(callbacks):
        loggers = [
            lightning.pytorch.loggers.CSVLogger(tmp_path),
            lightning.pytorch.loggers.TensorBoardLogger(tmp_path, "tb"),
        ]
        options = {"max_epochs": 1, "accumulate_grad_batches": 2, **placed_on(device), **QUIET}
        trainer = lightning.Trainer(logger=callbacks and loggers, callbacks=callbacks, **options)
        trainer.fit(task := Task(), loader(BATCHES), loader(BATCHES[:3]))
        return task

    task = fit([ProbeCallback(metrics(), [1, 2], every_n_steps=2, side_inputs=structures)])
    assert task.trained_on == device
    assert_same(task.state_dict(), fit([]).state_dict(), 0)
    table, board = pd.read_csv(next(tmp_path.rglob("metrics.csv"))).set_index("step"), scalars_in(tmp_path / "tb")
    for key in ("layer_1/id", "layer_2/graph/k_4"):
        assert list(board[f"geometry/{key}"]) == [1, 3]
        assert table[f"geometry/{key}"].dropna().to_dict() == pytest.approx(board[f"geometry/{key}"])
    assert board["val_geometry/layer_2/id"] == {3: pytest.approx(twonn_at_layer_2(task.net, BATCHES[:3]), rel=1e-4)}


class Logging(lightning.LightningModule):
    """A plain network, with metrics of its own."""

    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 4))
        self.dimension, self.rows = ts.TwoNN(), ts.Collect()

    def training_step(self, batch, index):
        output = self.net(batch)
        if not output.isfinite().all():
            return None
        self.dimension(batch)
        self.rows.update(batch)
        self.log("dimension", self.dimension, on_step=True, on_epoch=True)
        return output.mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def test_metrics_work_with_self_log_and_survive_a_resume(tmp_path):
    points = randn(4, 30, 4)
    trainer = lightning.Trainer(max_epochs=1, logger=False, accelerator="cpu", **QUIET)
    trainer.fit(Logging(), loader(points))
    assert_same(trainer.callback_metrics["dimension_epoch"], ts.functional.twonn(points.flatten(0, 1)))
    assert_same(trainer.callback_metrics["dimension_step"], ts.functional.twonn(points[-1]))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    resumed = lightning.Trainer(max_epochs=2, logger=False, accelerator="cpu", **QUIET)
    resumed.fit(task := Logging(), loader(points + 1), ckpt_path=tmp_path / "a.ckpt", weights_only=True)
    assert_same(task.rows.compute(), torch.cat([points, points + 1]).flatten(0, 1))


@pytest.mark.filterwarnings("ignore:.*returned `None`")
def test_an_overflowing_step_is_skipped_with_a_warning(tmp_path):
    points = randn(3, 30, 4)
    points[1] = torch.inf
    callback = ProbeCallback({"id": ts.TwoNN()}, "net.0", every_n_steps=1)
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    with pytest.warns(ts.GeometryWarning, match="skipped"):
        lightning.Trainer(max_epochs=1, logger=logger, callbacks=callback, accelerator="cpu", **QUIET).fit(
            Logging(), loader(points)
        )
    assert pd.read_csv(next(tmp_path.rglob("metrics.csv"))).dropna(subset="geometry/net.0/id").step.tolist() == [0, 2]


class Frozen(Task):
    """It trains a head on a network that runs without gradients, and with dropout."""

    def training_step(self, batch, index):
        with torch.no_grad():
            rows = self.net.train().esm(**batch).last_hidden_state
        return self.net.lm_head(rows).mean()


def test_dropout_in_a_training_step_gets_no_warning(tmp_path):
    callback = ProbeCallback({"id": ts.TwoNN()}, [2], every_n_steps=1)
    logger = lightning.pytorch.loggers.CSVLogger(tmp_path)
    trainer = lightning.Trainer(max_epochs=1, logger=logger, callbacks=callback, accelerator="cpu", **QUIET)
    trainer.fit(Frozen(), loader(BATCHES[:2]))
    assert pd.read_csv(next(tmp_path.rglob("metrics.csv")))["geometry/layer_2/id"].count() == 2


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_trainer_logs_every_n_steps_and_at_evaluation(tmp_path, device, monkeypatch):
    import transformers

    from torchshape.integrations.transformers import ProbeCallback

    if device.type == stand_in.NAME:
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", str(device))
    elif device.type == "cuda" and torch.cuda.device_count() > 1:
        pytest.skip("Trainer would use nn.DataParallel on this machine's GPUs")

    def train(watched):
        arguments = transformers.TrainingArguments(
            str(tmp_path / str(watched)),
            **{"max_steps": 4, "gradient_accumulation_steps": 2, "gradient_checkpointing": True, "logging_steps": 2},
            **{"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1, "remove_unused_columns": False},
            **{"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "no", "report_to": "tensorboard"},
            use_cpu=device.type == "cpu",
        )
        data = {"train_dataset": BATCHES, "eval_dataset": BATCHES[:3]}
        trainer = transformers.Trainer(
            tiny_esm(), arguments, lambda one: one[0] | {"labels": one[0]["input_ids"]}, **data
        )
        if watched:
            trainer.add_callback(ProbeCallback(trainer, metrics(), [1, 2], every_n_steps=2, side_inputs=structures))
        trainer.train()
        assert trainer.model.device == device
        return trainer.model.cpu()

    model = train(True)
    assert_same(model.state_dict(), train(False).state_dict(), 0)
    board = scalars_in(tmp_path / "True")
    assert list(board["train/geometry/layer_1/graph/k_2"]) == list(board["train/loss"]) == [2, 4]
    assert board["eval/geometry/layer_2/id"] == {4: pytest.approx(twonn_at_layer_2(model, BATCHES[:3]), rel=1e-4)}


def drift_at_layer_2(model, batch):
    """From the weights that every run here starts with."""
    with torch.no_grad():
        rows = [net.cpu().eval().esm(**batch)[0][batch["input_ids"] > 3] for net in (model, tiny_esm())]
    ranks = [ts.functional.effective_rank(side) for side in rows]
    return {"cka": ts.functional.cka(*rows).item(), "rank_ratio": (ranks[0] / ranks[1]).item()}


def test_lightning_logs_drift_from_the_start_across_a_resume_and_changes_no_weight(tmp_path):
    fixed = tokens([30, 25], seed=9)

    def fit(watched, epochs, **resume):
        callbacks = [ProbeCallback(layers=[2], every_n_steps=2, drift_batch=lambda task: task.net(**fixed))] * watched
        logger = lightning.pytorch.loggers.CSVLogger(tmp_path, f"{watched}{epochs}{len(resume)}")
        trainer = lightning.Trainer(max_epochs=epochs, logger=logger, callbacks=callbacks, accelerator="cpu", **QUIET)
        trainer.fit(task := Task(), loader(BATCHES[:2]), **resume)
        trainer.save_checkpoint(tmp_path / f"{watched}{epochs}.ckpt")
        return task.net

    assert_same(fit(True, 1).state_dict(), fit(False, 1).state_dict(), 0)
    net = fit(True, 2, ckpt_path=tmp_path / "True1.ckpt", weights_only=True)
    (logged,) = pd.read_csv(next(tmp_path.glob("True22/*/metrics.csv"))).to_dict("records")
    for name, value in drift_at_layer_2(net, fixed).items():
        assert logged[f"geometry/layer_2/drift/{name}"] == pytest.approx(value, abs=1e-5) != 1
    with pytest.warns(ts.GeometryWarning, match="drift is measured from step 2"):
        fit(True, 3, ckpt_path=tmp_path / "False1.ckpt", weights_only=True)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_trainer_logs_drift_from_the_start_across_a_resume(tmp_path):
    import transformers

    from torchshape.integrations.transformers import ProbeCallback

    fixed = tokens([30, 25], seed=9)
    for steps, checkpoint in ((1, None), (2, str(tmp_path / "checkpoint-1"))):
        options = {"max_steps": steps, "learning_rate": 0.01, "per_device_train_batch_size": 1, "use_cpu": True}
        arguments = transformers.TrainingArguments(str(tmp_path), remove_unused_columns=False, report_to=[], **options)
        trainer = transformers.Trainer(
            tiny_esm(), arguments, lambda one: one[0] | {"labels": one[0]["input_ids"]}, train_dataset=BATCHES
        )
        trainer.add_callback(ProbeCallback(trainer, layers=[2], every_n_steps=1, drift_batch=fixed))
        trainer.train(resume_from_checkpoint=checkpoint)
    logged = [row for row in trainer.state.log_history if "geometry/layer_2/drift/overlap" in row]
    assert [row["step"] for row in logged] == [1, 2]
    for name, value in drift_at_layer_2(trainer.model, fixed).items():
        assert logged[1][f"geometry/layer_2/drift/{name}"] == pytest.approx(value, abs=1e-5) != 1


def test_lightning_under_ddp_logs_the_value_of_all_ranks():
    assert torchrun(2, __file__).count("passed") == 2


if __name__ == "__main__":
    callback = ProbeCallback({"id": ts.TwoNN()}, [2], every_n_steps=1)
    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp_find_unused_parameters_true", "logger": False}
    trainer = lightning.Trainer(max_epochs=1, callbacks=callback, use_distributed_sampler=False, **options, **QUIET)
    trainer.fit(task := Task(), *[loader(BATCHES[trainer.global_rank : 4 : 2])] * 2)
    logged = trainer.callback_metrics["val_geometry/layer_2/id"].item()
    assert logged == pytest.approx(twonn_at_layer_2(task.net, BATCHES[:4]), rel=1e-4)
    print("passed")
