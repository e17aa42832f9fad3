from pathlib import Path

import pytest

from dqn.common.errors import UserError
from dqn.common.spreadsheets import read_sheet


def read(text):
    Path("sheet.csv").write_bytes(text.encode())
    sheet = read_sheet("sheet.csv", required=("env", "low", "high"))
    return list(zip(sheet.keys("env"), *sheet.numbers("low", "high"), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "env,low,high\nA,0.5,1000\nB,-2,3\n",
        "Scores\n\nHigh;Env;Low;Note\n1.000;A;0,5;x\n;;;\n3;B;-2\n",
        "env\tlow\thigh\r\nA\u00a0\t0.5\t1,000\r\n\u200bB\t\u22122\t\uff13",
        "env,low,high\nA,0.5,1000\n\nenv,low,high\nB,-2,3\n",
    ],
)
def test_a_sheet_as_people_save_it(text):
    assert read(text) == [("A", 0.5, 1000), ("B", -2, 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("env,low,high\nA,0,1,000\n", "row 2: 4 cells, where the header has 3"),
        ("env,low,high\nA,0,1\n\nA,0,2\n", "row 4: env A is also in row 2"),
        ("env;low;high\nA;0;1,000\n", "row 2: the mark in high 1,000 may be for decimals or"),
        ("env,low,high\nA,0,inf\n", "row 2: high is inf, not a finite number"),
        ("env,low,high\nA,0,10²\n", "row 2: high is '10²', not a number"),
        ("env,low,hihg\nA,0,1\n", "lacks the column high.*hihg"),
    ],
)
def test_a_doubtful_sheet_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_labels_that_look_different_stay_different():
    rows = read("env,low,high\nx²,0,1\nx2,0,1\n①,0,1\n1,0,1\ne\u0301,0,1\n")
    assert [row[0] for row in rows] == ["x²", "x2", "①", "1", "é"]
