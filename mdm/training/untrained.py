"""A run of a pretrained model as it is: it has no training problems, and its checkpoint no weights."""

import secrets

from mdm.config.building import training_plugins
from mdm.config.resolve import to_yaml
from mdm.data.fitting import keep_rows
from mdm.data.held_out import HeldOut
from mdm.data.sets import ProblemSets
from mdm.run.checkpoint import PREFIXES, UNTRAINED, RunMetadata, metadata_of, save_checkpoint
from mdm.run.contents import contents_of
from mdm.run.folder import RunFolder
from mdm.system.cluster import Cluster
from mdm.system.storage import write_atomically
from mdm.training.setup import TrainingSetup


def save_untrained(setup: TrainingSetup, folder: RunFolder, cluster: Cluster) -> HeldOut:
    """Writes the run's files, and returns its test set."""
    settings = setup.settings
    with cluster.fail_together():
        test = ProblemSets.of(settings, setup.layout).test
        if cluster.is_first:
            record: RunMetadata = UNTRAINED | {"plugins": training_plugins(settings), "contents": contents_of(settings)}
            record["run_id"] = secrets.token_hex(6)
            own = metadata_of(settings, setup.layout, record, setup.seen.state_dict(), None)
            write_atomically(folder.config, to_yaml(keep_rows(settings, folder.test_set.parent)).encode())
            test.save(folder.test_set)
            state = setup.denoiser.state_dict(prefix=PREFIXES["raw"])
            save_checkpoint({"global_step": 0, "state_dict": dict(state), "mdm": own}, [folder.checkpoint("last")])
    return test
