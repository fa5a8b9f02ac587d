import pytest

from evalclimb.core.errors import BadInput
from evalclimb.graders.validation.labels import add_labels, read_labels
from support.grading import cases_of

CASES = cases_of("a", "b")
METRICS = ("correct", "style", "style.polite")


def read(folder, name, text, *options):
    (folder / name).write_text(text)
    return read_labels(folder / name, CASES, *options or [METRICS])[0]


def scores(labels):
    return {(one.case.id, one.metric): one.score for one in labels}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.csv", "id,output,Correct?,Polite,notes\nc0,x,yes,FAIL,hm\nc1,y,no,,\n"),
        ("l.csv", "id;answer;correct_score;human correct;style.polite\nc0;x;0;1;0\nc1;y;1;0;n/a\n"),
        ("l.csv", "id,output,metric,label\nc0,x,correct,fail\nc0,x,polite,fail\nc1,y,Correct,0\nc0,x,correct,pass\n"),
        (
            "l.jsonl",
            '{"id": "c0", "output": "x", "metrics": {"correct": true, "style.polite": "fail"}}\n'
            '{"id": "c1", "output": "y", "score": {"correct": 0, "polite": null}}\n',
        ),
    ],
)
def test_labels_by_metric_are_read_as_people_write_them(tmp_path, name, text):
    labels = read(tmp_path, name, text)
    assert scores(labels) == {("c0", "correct"): 1, ("c0", "style.polite"): 0, ("c1", "correct"): 0}
    assert read_labels(add_labels(tmp_path, labels), CASES, METRICS)[0] == labels


def test_a_metrics_name_goes_before_another_word_for_the_score(tmp_path):
    text = "id,output,correct,verdict\nc0,x,yes,fail\n"
    assert scores(read(tmp_path, "l.csv", text)) == {("c0", "correct"): 1, ("c0", None): 0}
    assert scores(read(tmp_path, "l.csv", "id,output,correct\nc0,x,yes\n", ())) == {("c0", None): 1}


def test_any_column_of_scores_may_be_a_programs_metric(tmp_path):
    labels = read(tmp_path, "l.csv", "id,output,tone,notes\nc0,x,pass,too long\n", (), True)
    assert scores(labels) == {("c0", "tone"): 1}


def test_a_misspelt_metric_or_score_is_named(tmp_path, capsys):
    read(tmp_path, "l.csv", "id,output,correct,stile\nc0,x,yes,no\n")
    assert "`stile`, which the grader does not give" in capsys.readouterr().err
    with pytest.raises(BadInput, match="line 2: `passs` is not a score for the metric `style`"):
        read(tmp_path, "m.csv", "id,output,style\nc0,x,passs\n")
    with pytest.raises(BadInput, match=r"nor one for a metric \(correct, style"):
        read(tmp_path, "n.csv", "id,output,stile\nc0,x,pass\n")
