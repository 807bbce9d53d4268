import pytest
from openpyxl import Workbook

from sweep.errors import DataError
from sweep.images import BadImages
from sweep.images.table_files import read_rows

CLEAN = """path,label,condition,split,group
b/é 2.png,007,NA,train,=1+1
a.png,NA,,test,<b>x</b>
"""
ROWS = [("b/é 2.png", "007", "NA", "train", "=1+1"), ("a.png", "NA", "", "test", "<b>x</b>")]


@pytest.fixture
def table(put, listed):
    def table(text, encoding="utf-8"):
        put("set/a.png", "set/b/é 2.png", "set/unlisted.png")
        put("set/images.csv", content=text.encode(encoding))
        entries = listed("set").entries
        return [(e.name, e.label, e.condition, e.split, e.group) for e in entries]

    return table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("path,label", "Path,LABEL").replace("train", "Train"),
        "My stimuli,,\n\n" + CLEAN.replace("\n", ",,\n,,,,\n\n"),
        CLEAN.replace("b/é", ".\\b\\e\u0301"),
        CLEAN.replace("path,label,condition,split", "stimFile,Category,cond,set"),
        "My stimuli\n" + CLEAN.replace("path,label", "Bild,class name").replace(",", ";"),
        CLEAN + CLEAN,
        CLEAN.replace("007", '"007"').replace("\n", ",notes\n"),
    ],
)
def test_tables_as_spreadsheets_save_them(text, table):
    assert table(text) == ROWS


def test_excels_unicode_text_is_read_and_a_legacy_encoding_is_named(table):
    assert table(CLEAN.replace(",", "\t"), "utf-16") == ROWS
    with pytest.raises(DataError, match="CSV UTF-8"):
        table(CLEAN, "cp1252")


def test_only_paths_are_needed_and_absolute_ones_get_relative_names(tmp_path, table):
    assert table(f"path\n{tmp_path}/set/a.png\n") == [("a.png", "", "", "", "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,x\nunlisted.png,y", "no `path` column"),
        ("path,label\n", "holds no images"),
        ("stimFile,class\n", "holds no images"),
        ("path,set\na.png,train\nunlisted.png,tset", "line 3 has the split 'tset'"),
        ("path,splt\na.png,train", "Call it 'split'"),
        ("path,label,Label\na.png,x,y", "two columns named 'label'"),
        ("path,split\na.png,spare", "line 2 has the split 'spare'"),
        ("path,label\n\n,x", "line 3 has no path"),
        ("path,label\na.png,x\nunlisted.png,", "line 3 has no label"),
        ("path,label\na.png,Smith, J", "line 2 has more cells"),
        ('path,label\na.png,"x\nunlisted.png,y', "Check the quotes"),
        ("path,label\na.png,x\n./a.png,y", "lines 2 and 3 both list 'a.png', with the labels"),
        ("path,group\na.png,S1\nunlisted.png,s1", "lines 2 and 3 have the groups 'S1' and 's1'"),
        ("path,label\na.png,x\nunlisted.png,#N/A", "line 3 has the error #N/A"),
        ("left,right\na.png,unlisted.png", "paths in 'left' or 'right'"),
        ("path,class,Category\na.png,x,y", "labels in 'class' or 'Category'"),
    ],
)
def test_a_faulty_table_is_named_with_its_fault(text, message, table):
    with pytest.raises(DataError, match=message) as caught:
        table(text)
    assert "set" in str(caught.value)


def test_all_missing_files_are_listed(table):
    with pytest.raises(BadImages) as caught:
        table("path\nx.png\na.png\ny.png")
    assert list(caught.value.problems) == ["x.png", "y.png"]


def test_a_log_of_trials_lists_each_image_once_in_a_doubtful_order(put, listed):
    put("a.png", "b.png")
    log = "key,stim,category,participant,rt\nspace,,,1,\nf,b.png,x,1,.4\nj,a.png,y,1,.5\n"
    put("once.csv", content=log.encode())
    put("twice.csv", content=f"{log}f,b.png,x,2,.3\n".encode())
    once, twice = listed("once.csv"), listed("twice.csv")
    assert [(e.name, e.label) for e in twice.entries] == [("b.png", "x"), ("a.png", "y")]
    assert (once.digest, once.is_ordered, twice.is_ordered) == (twice.digest, True, False)


def test_the_header_is_not_mistaken_for_a_title_or_a_row(table):
    assert table("Study:,scenes\nimage,class\na.png,path\n") == [("a.png", "path", "", "", "")]


def test_columns_can_be_chosen_or_ignored(put, listed):
    put("a.png", "b.png")
    put("t.csv", content=b"left,right,Kind,condition\na.png,b.png,x,1\na.png,b.png,x,2\n")
    (entry,) = listed("t.csv:path=right,label=kind,condition=").entries
    assert (entry.name, entry.label, entry.condition) == ("b.png", "x", "")
    for choice, message in ("label=kinds", "Did you mean 'Kind'"), ("lable=x", "mean 'label'"):
        with pytest.raises(DataError, match=message):
            listed(f"t.csv:path=left,{choice}")


def test_a_workbook_is_read_from_the_sheet_that_lists_images(tmp_path, put, listed):
    put("a.png", "b.png")
    book = Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("one")
    for row in ["Title"], [], ["stimFile", "class"], ["b.png", "007"], ["a.png", 7.0]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    found = listed("t.xlsx")
    assert [(e.name, e.label) for e in found.entries] == [("b.png", "007"), ("a.png", "7")]
    book.copy_worksheet(sheet).title = "two"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="sheets one and two"):
        listed("t.xlsx")
    assert listed("t.xlsx:sheet=two").digest == found.digest
    assert read_rows(tmp_path / "t.xlsx", "two")[-1] == (5, ["a.png", "7"])


def test_merged_cells_are_filled_and_uncalculated_formulas_refused(tmp_path, put, listed):
    put("a.png", "b.png", "c.png")
    book = Workbook()
    for row in ["Title"], ["path", "group"], ["a.png", "x"], ["b.png"], ["c.png", "y"]:
        book.active.append(row)
    for cells in "A1:B1", "B3:B4":
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert [entry.group for entry in listed("t.xlsx").entries] == ["x", "x", "y"]
    book.active["B5"] = "=LEFT(A5)"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="Sheet!B5 that was never calculated"):
        listed("t.xlsx")


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_table_gives_its_rows(separator, tmp_path):
    text = 'Title\n\nname@x\na@"0,5"\nb@2\n'.replace("@", separator)
    (tmp_path / "t.csv").write_text(text)
    rows = read_rows(tmp_path / "t.csv")
    assert rows[1:] == [(3, ["name", "x"]), (4, ["a", "0,5"]), (5, ["b", "2"])]
