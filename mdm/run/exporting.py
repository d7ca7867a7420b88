"""Writes a run's export."""

from mdm.config.resolve import to_yaml
from mdm.run.checkpoint import FORMAT, OwnPart
from mdm.run.export import save_export
from mdm.run.folder import RunFolder
from mdm.run.loading import LoadedCheckpoint
from mdm.system.storage import MANIFEST, Output, write_atomically


def write_export(model: LoadedCheckpoint, out: RunFolder) -> None:
    own = OwnPart(
        format=FORMAT,
        settings=model.settings.model_dump(mode="json"),
        vocabulary=model.vocabulary,
        record=model.record,
        training=None,
    )
    with out.claim(resume=False), Output(out.path, out.config.name).replacing() as staging:
        new = RunFolder(staging)
        save_export(new.export, model.denoiser.state_dict(), {"step": model.step, "weights": model.weights, "mdm": own})
        write_atomically(new.config, to_yaml(model.settings).encode())
        for ours, theirs in (
            (model.folder.test_set, new.test_set),
            (model.folder.training_keys_file, new.training_keys_file),
        ):
            if ours.exists():
                write_atomically(theirs, ours.read_bytes())
    out.remove_lock()
    (out.path / MANIFEST).unlink()  # an export is never replaced
