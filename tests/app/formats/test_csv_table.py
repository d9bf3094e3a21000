import pytest

from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Tag
from tests.helpers.label_files import format_report, list_labels, list_marks, read_files

EXPECTED_POINTS = {"a.jpg": Evidence((Mark((10.5, 20), 1), Mark((3, 4)))), "b.jpg": Evidence()}


def read_labels(tmp_path, content):
    dataset = read_files(tmp_path, {"weak.csv": content}, is_strict=True)
    return {label.image: label.evidence for label in list_labels(dataset)}


@pytest.mark.parametrize(
    "content",
    [
        "image,label,x,y\na.jpg,cat,10.5,20\na.jpg,,3,4\nb.jpg\n",
        "\ufeffImage;Label;X;Y\r\na.jpg;cat;10,5;20\r\n;;;\r\n\r\na.jpg;;3;4\r\nb.jpg;;;\r\n",
        "Clicks, by team\n\n y \tx\timage\tlabel\tnote\n20\t10.5\ta.jpg\tcat\tok\n4\t3\ta.jpg\n\t\tb.jpg",
        'sep=,\n"image", "label", "x", "y"\n"a.jpg", "cat", "10,5", 20\nimage,label,x,y\na.jpg,,3,4,,\nb.jpg,,,',
    ],
)
def test_points_are_read_with_any_delimiter_and_header_position(tmp_path, content):
    assert read_labels(tmp_path, content) == EXPECTED_POINTS


def test_counts_and_tags_are_read_with_normalized_class_names(tmp_path):
    counts = read_labels(tmp_path, "image,label,count\na.jpg,cat,2.0\na.jpg,dog,0\nb.jpg,CAT,0")
    assert counts == {"a.jpg": Evidence(tags=(Tag(1, 2),)), "b.jpg": Evidence()}
    assert read_labels(tmp_path, "image,label\na.jpg,café\na.jpg,CAFE\u0301") == {"a.jpg": Evidence(tags=(Tag(1),))}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epoch,loss\n1,2", "no header row"),
        ("image,label,x\na.jpg,cat,1", "both an x and a y"),
        ("image,label,xmin,ymin,xmax\na.jpg,cat,1,2,3", "columns of a box are left"),
        ("image,label,cx,cy,w,h,angle\na.jpg,cat,9,9,3,4,30", "column 'angle'"),
        ("image,label,x,y,width\na.jpg,cat,1,2,3", "column 'width'"),
        ("image,label,x,y,w,h\na.jpg,cat,.5,.5,.1,.1", "fractions"),
        ("image,label,xmin,ymin,xmax,ymax\na.jpg,cat,60,50,20,10", "line 2: xmax 20 is less than xmin 60"),
        ("image,label,x,X,y\na.jpg,cat,1,2,3", "two columns named"),
        ("image,label,x,y\na.jpg,cat,1,2".encode("utf-16"), "not UTF-8"),
        ("image,label,n\na.jpg,cat,3", "column 'n'"),
        ("image,label,x,y\na.jpg,cat,nan,1", "line 2: x is 'nan'"),
        ("image,label,x,y\na.jpg,cat,1,", "line 2: y is ''"),
        ("image,label,x,y\na.jpg,cat,10,5,20,5", "line 2: more cells"),
        ("image;label;x;y\na.jpg;cat;1,234;5", "thousands or decimals"),
        ("image;label;x;y\na.jpg;cat;1.234;500", "point may mark thousands"),
        ("Bild,x,y,B,H,Klasse\na.jpg,10,20,30,40,cat", "no header row"),
        ("image,label,count\na.jpg,cat,1.000", "line 2: count"),
        ("image,label,count\na.jpg,cat,1\na.jpg,cat,2", "line 3: 'cat' already"),
        ("image,label\n,cat", "line 2: the image is missing"),
        ("image,label\né.jpg,cat".encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_or_ambiguous_table_raises_error_with_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.jpg,100,80,cat,10,20,40,60\nb.jpg,9,9,,0,0,0,0",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,10,20,30,40,a.jpg,100,80",
        "cat,10,20,30,40,a.jpg,100,80",
        "cat;1e1;20,0;30;40;a.jpg;100;80;",
        "b.jpg,,,,,\na.jpg,10,20,40,60,cat",
        ",Image Path,X1 (px),Y1 (px),X2 (px),Y2 (px),class,name\n0,a.jpg,10,20,40,60,15,cat",
        "file,species,x_center,y_center,w,h\na.jpg,cat,0.25,0.5,0.3,0.5",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0.1,0.4,0.25,0.75",
        "image,label,left,top,width,height\na.jpg,cat,10,20,30,40",
        "image,label,x,y,box_width,box_height\na.jpg,cat,10,20,30,40",
        "img_file,cls,x,y,obj_width,obj_height\na.jpg,cat,10,20,30,40",
        "image_id,width,height,x,y,w,h,class\na,100,80,10,20,30,40,cat",
    ],
)
def test_box_tables_of_other_tools_give_the_same_box(tmp_path, content):
    assert list_marks(read_files(tmp_path, {"boxes.csv": content})) == [("cat", 10, 20, 40, 60)]


@pytest.mark.parametrize(
    "content",
    [
        "image_path,x,y,label\na.jpg,10,20,cat",
        "Name,Row,Column,Label\na.jpg,20,10,cat",
        "cat,10,20,a.jpg,100,80",
        "file_name,centroid_x,centroid_y,category\na.jpg,10,20,cat",
        "image,label,x,y\na.jpg,cat,0.1,0.25",
        "filename,x,y\na.jpg,10,20",
    ],
)
def test_point_tables_of_other_tools_give_the_same_point(tmp_path, content):
    assert list_marks(read_files(tmp_path, {"points.csv": content}, project_class_names=["cat"])) == [("cat", 10, 20)]


def test_unknown_column_is_reported(tmp_path):
    dataset = read_files(tmp_path, {"points.csv": "image,label,x,y,Observer\na.jpg,cat,10,20,1"})
    assert "unknown columns (1): Observer" in format_report(dataset)
