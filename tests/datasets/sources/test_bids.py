import pytest

from parcelwise.core.errors import InputError
from parcelwise.datasets.sources.bids import draft_table


def draft_table_from_templates(directory, templates):
    for template in templates:
        for subject in ("sub-01", "sub-02"):
            for contrast in ("diff",) if template.endswith("!") else ("faces", "houses"):
                stem = template.format(subject).removesuffix("!")
                path = directory / f"{stem}_contrast-{contrast}_stat-z_statmap.nii.gz"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
    return draft_table(directory, list(directory.rglob("*.nii.gz")))


@pytest.mark.parametrize(
    ("finest", "derived"),
    [
        (["node-run/{}_task-t_run-1", "node-run/{}_task-t_run-2"], ["node-subject/{}"]),
        (["node-first/{}_task-t_run-1"], ["node-second/{}_task-t", "node-second/{}_task-t!"]),
        (["node-a/{}_run-1", "node-a/{}_run-2"], ["node-b/{}_task-t"]),
        (["node-runLevel/{}_task-t"], ["node-subjectLevel/{}_task-t"]),
        (["node-l1/{}_ses-1_task-t_run-1"], ["node-l2/{}_ses-1", "node-l3/{}"]),
        (["level-run_{}_task-t"], ["level-subject_{}_task-t"]),
        (["{}_task-t_run-1", "{}_task-t_run-2"], ["{}", "{}!", "{}_task-t!"]),
        (["{}_task-t"], ["{}"]),
        (["{}_ses-1_task-t_run-1", "{}_ses-1_task-t_run-2", "{}_ses-2_task-t"], ["{}_task-t"]),
        (["{}_task-t_dir-AP", "{}_task-t_dir-PA"], ["{}_task-t"]),
    ],
)
def test_only_the_finest_node_is_listed(tmp_path, finest, derived):
    table = draft_table_from_templates(tmp_path, finest + derived)
    stems = {template.format(subject) for template in finest for subject in ("sub-01", "sub-02")}
    assert {path.partition("_contrast")[0] for path in table["path"]} == {
        f"{tmp_path}/{stem}" for stem in stems
    }
    assert set(table["label"]) == {"faces", "houses"}
    assert not table.drop(columns="path").duplicated().any()


def test_tasks_may_have_separate_nodes(tmp_path):
    table = draft_table_from_templates(
        tmp_path, ["node-a/{}_task-a_run-1", "node-b/{}_task-b", "{}"]
    )
    assert set(table["label"]) == {"a faces", "a houses", "b faces", "b houses"}


def test_two_nodes_of_one_level_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="Pass the directory of one node"):
        draft_table_from_templates(tmp_path, ["node-a/{}_task-t_run-1", "node-b/{}_task-t_run-1!"])
