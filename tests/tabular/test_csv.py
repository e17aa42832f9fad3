from pathlib import Path

import pytest

import tabular
from dqn.common.errors import UserError

HEADER = "episode,state,action,reward,next_state,terminated\n"
CLEAN = HEADER + "0,0,1,-0.5,1,0\n0,1,0,1250.25,1,1\n1,1,1,3,0,0\n"
EXPECTED = [
    (0, 1, -0.5, 1, False, False),
    (1, 0, 1250.25, 1, True, False),
    (1, 1, 3, 0, False, True),
]


def read(text, encoding="utf-8", **options):
    Path("data.csv").write_bytes(text.encode(encoding))
    return tabular.read_csv("data.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace("-0.5", "\u22120,5").replace("1250.25", "1.250,25"),
        CLEAN.replace("1250.25", '"1,250.25"').replace("-0.5", "(0.50)"),
        'Maze runs; state, action and "reward\n,,,,,\n\n' + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace(HEADER, "Episode,STATE,Action,Reward,Next State,terminated?\n"),
        CLEAN.replace("\n", ",,\n"),
        "```csv\n" + CLEAN.replace("-0.5", "0.5-") + "```\n",
        "".join(f",{line},note\n" for line in CLEAN.splitlines()),
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
        HEADER + "a,0.0,1.0,-5E-1,1.0,FALSE\na,1.0,0.0,1250.25,,True\nb,1.0,1.0,+3,0.0,no\n",
        HEADER + "9,0,1,-0.5,1,\n2,1,1,3,0,\n9,1,0,1250.25,end,1\n",
        HEADER + "0,0,1,-0.5,1,0\n0,1,0,1250.25,-1,1\n1,1,1,3,0,0",
        HEADER.replace("\n", ",truncated\n")
        + "0,0,1,-0.5,1,0\n0,1,0,1250.25,1,1,1\n1,1,1,3,0,0,1\n",
    ],
)
def test_files_as_people_save_them(text):
    data = read(text)
    assert [step[:6] for step in data.transitions.tolist()] == EXPECTED
    assert data.states is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (CLEAN.removeprefix(HEADER), "no header row"),
        (HEADER, "no rows"),
        (CLEAN.replace("reward", "rewrd"), "lacks the column reward.*rewrd"),
        (CLEAN.replace("terminated", "terminated,State"), "row 1: two columns are state"),
        ("Title\n\n" + CLEAN.replace("3", "three"), "row 6: reward is 'three', not a number"),
        (CLEAN.replace("3", ""), "row 4: reward is empty"),
        (CLEAN.replace("3", "inf"), "row 4: reward is inf"),
        (CLEAN.replace("-0.5", "-0,5"), "row 2: 7 cells, where the header has 6"),
        (CLEAN.replace("3,0,0", "3,0"), "row 4: 5 cells"),
        (CLEAN.replace("3,0,0", "3,0,2"), "row 4: terminated is '2'"),
        (CLEAN.replace("3,0,0", "3,0,"), "row 4: terminated is empty"),
        (
            HEADER + "0,0,left,0,0,1\n1,0,Left,0,0,1\n",
            "row 3: action is 'Left', and elsewhere 'left'",
        ),
        (CLEAN.replace("3,0,0", "3,,0"), "row 4: next_state is empty"),
        (CLEAN.replace("1,1,1,3", "0,1,1,3"), "row 4: episode 0 has already ended"),
        (CLEAN.replace("0,1,0,1250", "0,2,0,1250"), "row 3: episode 0 is in state 2, though"),
        (CLEAN.replace("1250.25", '"1250'), "row 3"),
        (CLEAN.replace("3", '"3,5"'), "row 4: reward is '3,5'.*decimal mark"),
        (HEADER.replace("\n", ",action_prob\n") + "0,0,0,0,0,1,1.5\n", "row 2: action_prob is 1.5"),
    ],
)
def test_a_real_error_names_its_row_and_cause(text, cause):
    with pytest.raises(UserError, match=f"data.csv.*{cause}"):
        read(text)


def test_an_ambiguous_number_is_not_guessed():
    text = HEADER.replace(",", ";") + "0;0;0;1.234;0;1\n"
    with pytest.raises(UserError, match=r"row 2: .*1\.234.*decimal=point or decimal=comma"):
        read(text)
    rewards = [read(text, decimal=mark).transitions["reward"][0] for mark in ("point", "comma")]
    assert rewards == [1.234, 1234]
    assert read(text.replace(";", ",")).transitions["reward"][0] == 1.234


def test_labels_stay_as_they_are():
    data = read(HEADER + '0,NA,,1,"(1, 2)",0\n0,"(1, 2)",,1,007,0\n0,007,,1,Zürich,1\n')
    assert set(data.states) == {"NA", "(1, 2)", "007", "Zürich"}


def test_negative_states_keep_their_last_step():
    assert read(HEADER + "0,-1,0,1,-2,1\n").states.tolist() == [-2, -1]


def test_files_that_cannot_be_read():
    with pytest.raises(UserError, match="save it as UTF-8"):
        read(CLEAN, "utf-16")
    with pytest.raises(UserError, match=r"cannot read missing\.csv"):
        tabular.read_csv("missing.csv")


def test_states_that_look_different_are_different():
    Path("data.csv").write_text(HEADER + "0,x²,0,1,,1\n1,x2,0,5,,1\n", "utf-8")
    tables = tabular.solve(dataset="data.csv", method="td")
    assert dict(zip(tables.states, tables.V, strict=True)) == {"x²": 1, "x2": 5}


@pytest.mark.parametrize("method", ["td", "q_learning", "mc", "value_iteration"])
def test_a_file_that_may_be_cut_off_gets_a_note(method, capsys):
    def notes(text):
        Path("data.csv").write_text("episode,state,action,next_state,terminated,reward\n" + text)
        tabular.fit(dataset="data.csv", method=method)
        return capsys.readouterr().out

    assert "Note" not in notes("0,0,0,1,1,100\n")
    assert "row 2: the file stops in mid-line, so its last reward" in notes("0,0,0,1,1,1")
    assert "row 3: episode 1 has no end" in notes("0,0,0,1,1,100\n1,0,0,0,0,5\n")
    with pytest.warns(UserWarning, match="episode 1 has no end"):
        tabular.solve(dataset="data.csv", method=method)


def test_data_with_no_action_column_gives_values_but_no_policy():
    Path("data.csv").write_text("episode,state,reward,next_state,terminated\n0,A,1,B,0\n0,B,2,,1\n")
    for method in ("td", "mc", "policy_evaluation"):
        assert tabular.solve(dataset="data.csv", method=method, gamma=1).V.tolist() == [3, 2]
    with pytest.raises(UserError, match="has no actions"):
        tabular.solve(dataset="data.csv", method="q_learning")


@pytest.mark.parametrize(("state", "reward"), [("1,000", "0.5"), ("1.000", "0,5"), ("1 000", "5")])
def test_states_with_thousands_separators_are_integers(state, reward):
    data = read(HEADER.replace(",", ";") + f"0;1;0;{reward};{state};0\n0;{state};0;1;2;1\n")
    assert (data.transitions["state"].tolist(), data.states) == ([1, 1000], None)
