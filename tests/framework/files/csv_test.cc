// Tables as people save them give the clean file's result, or an error that names the cause.
#include <ebb/csv.h>
#include <fmt/core.h>

#include <cmath>

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

/// "name: values; ...", with categories in quotes.
std::string spelled_out(const Table& table) {
  std::string text;
  for (const Column& column : table.columns) {
    text += column.name + ':';
    for (const double value : column.values) {
      if (column.is_categorical() && !std::isnan(value)) {
        text += fmt::format(" '{}'", column.categories.word(static_cast<int>(value)));
      } else {
        text += fmt::format(" {}", value);
      }
    }
    text += "; ";
  }
  return text;
}

std::string csv_as_read(const std::string& text, const CsvOptions& options = {}) {
  const ScratchFolder folder;
  return spelled_out(read_csv(folder.write("table.csv", text), options));
}

void check_csv_refused(const std::string& text, const std::string& reason) {
  check_refused([](const std::string& path) { read_csv(path); }, text, reason);
}

const std::string clean_csv = "kind,mass,n\ncat,4.5,1\nowl,NA,2000\ncat,-0.25,3\n";
const std::string clean_csv_read = "kind: 'cat' 'owl' 'cat'; mass: 4.5 nan -0.25; n: 1 2000 3; ";

}  // namespace

TEST_CASE("a table reads alike with any line ends, mark, blank lines or compression") {
  for_each_form(clean_csv, [](const std::string& path) {
    CHECK(spelled_out(read_csv(path)) == clean_csv_read);
  });
  std::string little = "\xff\xfe", big = "\xfe\xff";
  for (const char letter : with_line_ending(clean_csv, "\r\n")) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  CHECK(csv_as_read(little) == clean_csv_read);
  CHECK(csv_as_read(big) == clean_csv_read);
  check_csv_refused(little.substr(2), "line 1, byte 2: it is a null byte, and not UTF-8");
  CHECK(csv_as_read(little.substr(2), {.encoding = "UTF-16LE"}) == clean_csv_read);
}

TEST_CASE("a table reads alike in every dialect") {
  for (const std::string text : {
           "kind\tmass\tn\ncat\t4.5\t1\nowl\t\t2000\ncat\t-0.25\t3\n",
           "kind;mass;n\ncat;4,5;1\nowl;#N/A;2.000\ncat;-0,25;3\n",
           "kind|mass|n\ncat|4,5|1\nowl|-|2 000\ncat|\u22120,25|3\n",
           "sep=;\nkind;mass;n\ncat;4.5;1\nowl;?;2e3\ncat;-.25;+3\n",
           "\"kind\",\"mass\",\"n\"\n\"cat\",\"4.5\",1\nowl,\"\",2000\ncat,\"-0.25\",3\n",
           "kind , mass , n\n cat , $4.50 , 1\n \"owl\" , , \"2,000\"\ncat,(25%),3\n",
           "Animals\nBy Ann, 2024\n\nkind,mass,n\ncat,4.5,1\nowl,,2000\ncat,-0.25,3\n",
           "Animals,,\n,,\nkind,mass,n\ncat,4.5,1\n,,\nowl,,2000\ncat,-0.25,3\n,,\n",
           "kind,mass,n\ncat,4.5,1,\nowl,,2000,\ncat,-0.25,3,\n",
           "kind,mass,n,,\ncat,4.5,1,,\nowl,,2000,,\ncat,-0.25,3,,\n",
       }) {
    INFO(text);
    CHECK(csv_as_read(text) == clean_csv_read);
  }
}

TEST_CASE("quoted fields hold separators, quotes and lines") {
  CHECK(csv_as_read("a,b\n\"x, \"\"y\"\"\r\nz\",1\n5\" nail;;,2\n") ==
        "a: 'x, \"y\"\nz' '5\" nail;;'; b: 1 2; ");
  check_csv_refused("a,b\n\"x\ny\",1\nz,\"2\n", "line 4, column 2: the quote that opens");
  check_csv_refused("a,b\nx,1\nz,2\n\"y\"y,1\n", "line 4, column 1: text follows the quote");
}

TEST_CASE("a first row is a header only if it differs from the rest") {
  CHECK(csv_as_read("1,5;2,5\n3,5;4\n") == "column_1: 1.5 3.5; column_2: 2.5 4; ");
  CHECK(csv_as_read("Title\n\nx,1.5\ny,2\n") == "column_1: 'x' 'y'; column_2: 1.5 2; ");
  CHECK(csv_as_read("1,2,1\n4,5,6\n7,8,9\n1,1,1\n").starts_with("column_1: 1 4 7 1;"));
  CHECK(csv_as_read("x,1\ny,2\nx,3\n") == "column_1: 'x' 'y' 'x'; column_2: 1 2 3; ");
  CHECK(csv_as_read("a,b\nx,y\n") == "a: 'x'; b: 'y'; ");
  check_csv_refused("x,u\ny,u\n", "line 1, column 2: 'u' may be");
  check_csv_refused("word\nant\nword\n", "line 1, column 1: 'word' may be");
  CHECK(csv_as_read(",v\n0,5\n1,6\n") == "column_1: 0 1; v: 5 6; ");
  CHECK(csv_as_read("v\n1\n2\n") == "v: 1 2; ");
  CHECK(csv_as_read("Title\n2,2.0,yes\n1.5,2,0\n3,4,1\n") ==
        "column_1: 1.5 3; column_2: 2 4; column_3: 0 1; ");

  const std::string years = "land,2019,2020\na,5,1\nb,6,1\nc,7,2\n";
  check_csv_refused(years, "line 1, column 2: '2019' may be a column's name or a value");
  CHECK(csv_as_read(years, {.header = true}).find("2020: 1 1 2;") != std::string::npos);
  check_csv_refused("1,oops\n3,4\n5,6\n", "line 1, column 2: 'oops' may be");
}

TEST_CASE("no row is dropped or shifted in silence") {
  check_csv_refused("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3, column 3: the line has 2 fields");
  check_csv_refused("a;b\n1,5;2,5\n1,5;2,5;3\n1,5;2,5\n",
                    "line 3, column 3: the line has 3 fields");
  check_csv_refused("1,2\n4,5,4\n6,7,8\n", "line 1 has 2 fields and the rows have 3");
  check_csv_refused("a,b\nx,4,4\ny,6,7\n", "set skip_lines to 1");
  CHECK(csv_as_read("a,b\nx,4,4\ny,6,7\n", {.skip_lines = 1}).starts_with("column_1: 'x' 'y';"));
  CHECK(csv_as_read("a,b\nsum,1\nmean,2\nsum,3\n").ends_with("b: 1 2 3; "));
  check_csv_refused("a,b\n", "a header on line 1 but no rows");
  check_csv_refused("", "it is empty");
  check_csv_refused(" \n,,\n", "no rows");
  check_csv_refused("PK\x03\x04 more", "export the sheet as CSV");
}

TEST_CASE("a first or last line that may or may not be a row is an error, until an option says") {
  check_csv_refused("a,,,\nb,1,2,1\nc,4,5,6\n", "set skip_lines to 1, and if not to 0");
  CHECK(csv_as_read("a,,,\nb,1,2,1\nc,4,5,6\n", {.header = false, .skip_lines = 0})
            .starts_with("column_1: 'a' 'b'"));
  check_csv_refused("a,NA,NA\nb,1,2\nc,4,5\n", "line 1, column 1: 'a' may be");
  const std::string counts = "word,count\nthe,10\nof,8\nsum,3\n";
  check_csv_refused(counts, "line 4, column 1: 'sum' may start a row or the totals");
  check_csv_refused("word,count\nthe,10\nof,8\nSum,18\n", "set totals to true or false");
  CHECK(csv_as_read(counts, {.totals = false}).ends_with("count: 10 8 3; "));
  CHECK(csv_as_read(counts, {.totals = true}).ends_with("count: 10 8; "));
  check_csv_refused("0,1\n0.5,0.6\n0.1,0.2\n.4,.5\n", "line 1, column 1: '0' may be");
  check_csv_refused("Survey,2024\ncolor,size\nred,S\nblue,M\n", "column 2: '2024' may be");
  check_csv_refused("text,label\nhello,spam\ntext,ham\nfoo,spam\n", "column 1: 'text' may be");
  check_csv_refused("Exported on,Monday\nx,y\n1,2\n3,4\n5,6\n", "set skip_lines to 1");
  std::string comments;
  for (int line = 0; line < 12; ++line) comments += "# a note\n";
  CHECK(csv_as_read(comments + "x,y\n1,2\n3,4\n") == "x: 1 3; y: 2 4; ");
}

TEST_CASE("one name above rows of words is an error, until an option says if it is a title") {
  const std::string text = "t\na;b\nc;d\n";
  check_csv_refused(text, "if it is a title, set skip_lines to 1");
  check_csv_refused(text, "set separator to '\\n'");
  CHECK(csv_as_read(text, {.skip_lines = 1}) == "a: 'c'; b: 'd'; ");
  CHECK(csv_as_read(text, {.separator = '\n'}) == "t: 'a;b' 'c;d'; ");
  CHECK_THROWS_WITH(csv_as_read(text, {.header = true}), doctest::Contains("skip_lines to 1"));
  CHECK_THROWS_WITH(csv_as_read(text, {.separator = ';'}), doctest::Contains("if not to 0"));
  CHECK(csv_as_read(text, {.separator = ';', .skip_lines = 0}) ==
        "column_1: 'a' 'c'; t: 'b' 'd'; ");
  for (const char* other : {"t\na,b,c\nd,e,f\n", "t\na;b\na;d\n", "t\n\na;b\n\nc;d\n"})
    check_csv_refused(other, "if it is a title, set skip_lines to 1");
  for (const char* titled : {"t\n\na;b\nc;d\n", "# t\na;b\nc;d\n"})
    CHECK(csv_as_read(titled) == "a: 'c'; b: 'd'; ");
  CHECK(csv_as_read("t\na;b\nc;1\nd;NA\n") == "a: 'c' 'd'; b: 1 nan; ");
  CHECK(csv_as_read("sep=;\nt\n\na;b;c\nd;e;f\n") == "a: 'd'; b: 'e'; c: 'f'; ");
}

TEST_CASE("a line of units, a comment or a fence does not become a row in silence") {
  const std::string units = "kind,mass\n,-\ncat,4.5\nowl,2\n";
  check_csv_refused(units, "line 2 has only dashes");
  CHECK(csv_as_read(units, {.empty_rows = false}) == "kind: 'cat' 'owl'; mass: 4.5 2; ");
  CHECK(csv_as_read(units, {.empty_rows = true}).ends_with("mass: nan 4.5 2; "));
  CHECK(csv_as_read(units + "bee,-\n").ends_with("mass: nan 4.5 2 nan; "));
  const std::string noted = "# a note\ntag\nred\nred\n";
  check_csv_refused(noted, "line 1 may be a comment");
  CHECK(csv_as_read(noted, {.skip_lines = 1}) == "tag: 'red' 'red'; ");
  CHECK(csv_as_read("# x\n1\n2\n") == "# x: 1 2; ");
  check_csv_refused("```csv\ntag\nred\n```\n", "Markdown fence");
}

TEST_CASE("a number that can be read in two ways is an error, unless others settle it") {
  check_csv_refused("a;b\nx;1.234\n", "line 2, column 2 ('b'): '1.234' may have decimals or");
  check_csv_refused("a\tb\nx\t1,234\n", "set decimal");
  CHECK(csv_as_read("a;b\nx;1.234\n", {.decimal = ','}) == "a: 'x'; b: 1234; ");
  CHECK(csv_as_read("a,b\nx,1.234\n") == "a: 'x'; b: 1.234; ");
  CHECK(csv_as_read("a;b\n0,5;1,234\n") == "a: 0.5; b: 1.234; ");
  check_csv_refused("a;b\nx;1,5\nx;2,5\nx;3.5\n", "line 4, column 2 ('b'): '3.5' does not fit");
  const std::string pairs = "id,pair\n1,\"10,20\"\n2,\"3,4\"\n";
  check_csv_refused(pairs, "line 2, column 2 ('pair'): '10,20' may be a number or a list");
  check_csv_refused("\"n\";\"pair\"\n0,5;\"10,20\"\n", "may be a number or a list");
  CHECK(csv_as_read(pairs, {.decimal = ','}).ends_with("pair: 10.2 3.4; "));
  CHECK(csv_as_read(pairs, {.categorical = {"pair"}}).ends_with("pair: '10,20' '3,4'; "));
  check_csv_refused("v\n1,5\n2,25\n", "to read one column");
  CHECK(csv_as_read("v\n1,5\n2,25\n", {.separator = ';'}) == "v: 1.5 2.25; ");
}

TEST_CASE("a word among numbers is an error, until an option explains it") {
  const std::string text = "id,Zip Code\n1,10\n2,1O\n3,30\n";
  check_csv_refused(text, "line 3, column 2 ('Zip Code'): '1O' is not a number");
  CHECK(csv_as_read(text, {.missing = {"1O"}}).ends_with("10 nan 30; "));
  CHECK(csv_as_read(text, {.categorical = {"zip_code"}}).ends_with("'10' '1O' '30'; "));
  check_csv_refused("a,b\ncaf\xe9,1\n", "line 2, byte 4: it is not UTF-8");
  CHECK(csv_as_read("a,b\ncaf\xe9,1\n", {.encoding = "CP1252"}) == "a: 'caf\u00e9'; b: 1; ");
}

TEST_CASE("a row of missing values stays a row") {
  CHECK(csv_as_read("p,q\n,\n0.5,w\n,\n\n,\n") == "p: nan 0.5 nan nan; q: nan 'w' nan nan; ");
  CHECK(csv_as_read("# note\np\tq\n7.0\t8.0\n\t\n") == "p: 7 nan; q: 8 nan; ");
  CHECK(csv_as_read(",\n7.0,8.0\n") == "column_1: nan 7; column_2: nan 8; ");
  CHECK(csv_as_read("p,q\nw,0.5\nx,1.5\ny,2.5\n,\n") == "p: 'w' 'x' 'y' nan; q: 0.5 1.5 2.5 nan; ");
  CHECK(csv_as_read("p,q\n,\n") == "p: nan; q: nan; ");
  CHECK(csv_as_read("p\n\"\"\n2.5\n\"\"\n\n") == "p: nan 2.5 nan; ");
  CHECK(csv_as_read("p\n4\n\n5\n\n") == "p: 4 nan 5; ");
  CHECK(csv_as_read("\"p\"\n4\n\n5\n\n") == "p: 4 nan 5 nan; ");
  CHECK(csv_as_read("p,q\n,\n7,8\n", {.empty_rows = false}) == "p: 7; q: 8; ");
  CHECK(csv_as_read("Title,\np,q\n7,8\n,\n", {.empty_rows = true}) == "p: 7 nan; q: 8 nan; ");
  for_each_form("p\n4\n5\n", [](const std::string& path) { CHECK(read_csv(path).rows == 2); });
}

TEST_CASE("empty rows that neither pandas nor R would write are skipped") {
  CHECK(csv_as_read("p,q\nNA,0.5\n,\n") == "p: nan; q: 0.5; ");
  CHECK(csv_as_read(",q\nant,0.5\n,\n") == "column_1: 'ant'; q: 0.5; ");
  CHECK(csv_as_read("p\n0.5\n\n\"\"\n1.5\n") == "p: 0.5 nan 1.5; ");
  CHECK(csv_as_read("\"p\",\"q\"\n7,0.5\n,\n") == "p: 7 nan; q: 0.5 nan; ");
}

TEST_CASE("empty rows below whole numbers are an error, until an option says if they count") {
  const std::string text = "p,q\n7,0.5\n,\n";
  check_csv_refused(text, "the empty fields after line 2 may be missing values");
  CHECK(csv_as_read(text, {.empty_rows = true}) == "p: 7 nan; q: 0.5 nan; ");
  CHECK(csv_as_read(text, {.empty_rows = false}) == "p: 7; q: 0.5; ");
}

TEST_CASE("pandas' numbers for names, and its unnamed index, make a header") {
  CHECK(csv_as_read("0,1,2\n0.25,7,8\n") == "0: 0.25; 1: 7; 2: 8; ");
  CHECK(csv_as_read("0\n0.25\n4.0\n") == "0: 0.25 4; ");
  CHECK(csv_as_read("0,1\nant,7\nbee,8\n") == "0: 'ant' 'bee'; 1: 7 8; ");
  CHECK(csv_as_read("0,1,2,3,4,5\n9,9,0,0,1,1\n").starts_with("0: 9; 1: 9;"));
  CHECK(csv_as_read(",0\n31,7\n12,8\n") == "column_1: 31 12; 0: 7 8; ");
  CHECK(csv_as_read(",0.1,0.9\n0,7,8\n") == "column_1: 0; 0.1: 7; 0.9: 8; ");
  CHECK(csv_as_read(",2019\nmay,7\njune,8\n") == "column_1: 'may' 'june'; 2019: 7 8; ");
  CHECK(csv_as_read(",ant\n0,ant\n1,bee\n") == "column_1: 0 1; ant: 'ant' 'bee'; ");
  CHECK(csv_as_read(",p\n31,ant\n12,bee\n") == "column_1: 31 12; p: 'ant' 'bee'; ");
  CHECK(csv_as_read("id,0,1\n31,0.5,0.25\n") == "id: 31; 0: 0.5; 1: 0.25; ");
  CHECK(csv_as_read(",1.5\n2.5,3.5\n") == "column_1: nan 2.5; column_2: 1.5 3.5; ");
  for (const char* text :
       {"0\n7\n8\n", "0,1,2\n7,7,7\n", ",5,9\n31,7,8\n12,8,7\n", "400,450\n0.5,0.6\n",
        "3,5\n7,1.0\n", "0.1,0.2,0.3\n7,9,8\n", "16,5\nant,7\n", "0\n\"\"\n", "2019,2020\n7,3\n",
        "17,3\n5,6\n7,8\n", "land,2019\na,5\nb,6\n", "0.05,0.5,0.95\n1.5,2.5,3.5\n"}) {
    check_csv_refused(text, "set header to true or false");
  }
}

TEST_CASE("R's tables keep their rows, with row names or without") {
  for (const std::string text : {
           "\"\",\"p\",\"2020\"\n\"a\",1.125,NA\n\"b\",NA,7\n",
           "\"\";\"p\";\"2020\"\n\"a\";1,125;NA\n\"b\";NA;7\n",
           "\"p\"\t\"2020\"\n\"a\"\t1.125\tNA\n\"b\"\tNA\t7\n",
           "\"p\" \"2020\"\n\"a\" 1.125 NA\n\"b\" NA 7\n",
       }) {
    INFO(text);
    CHECK(csv_as_read(text) == "column_1: 'a' 'b'; p: 1.125 nan; 2020: nan 7; ");
  }
  CHECK(csv_as_read("\"x\"\n1,5\nNA\n3\n2,25\n") == "x: 1.5 nan 3 2.25; ");
  CHECK(csv_as_read("\"10\",\"5\"\n7,8\n") == "10: 7; 5: 8; ");
  CHECK(csv_as_read("\"x\"\n\"1\" \"ant\"\n") == "column_1: 1; x: 'ant'; ");
  CHECK(csv_as_read("p\tq\na\t7\t8\nb\t9\t6\n") == "column_1: 'a' 'b'; p: 7 9; q: 8 6; ");
  const std::string words = "p\tq\na\tant\tred\nb\tbee\tblue\n";
  check_csv_refused(words, "set skip_lines to 1, and if not to 0");
  CHECK(csv_as_read(words, {.skip_lines = 0}).starts_with("column_1: 'a' 'b'; p: 'ant' 'bee';"));
}

TEST_CASE("digits that a number would not give back are categories or an error") {
  const std::string zips = "zip,n\n02134,0\n90210,10\n,0.5\n";
  CHECK(csv_as_read(zips) == "zip: '02134' '90210' nan; n: 0 10 0.5; ");
  CHECK(csv_as_read(zips, {.numeric = {"zip"}}).starts_with("zip: 2134 90210 nan;"));
  CHECK(csv_as_read("id\n9007199254740993\n7\n") == "id: '9007199254740993' '7'; ");
  CHECK(csv_as_read("id\n9007199254740992\n") == "id: 9007199254740992; ");
  CHECK(csv_as_read("p\n007.5\n010\n") == "p: 7.5 10; ");
  const std::string spaced = "5 600 700\n8 900 100\n";
  check_csv_refused(spaced, "'5 600 700' may be one number or several");
  check_csv_refused("p,q\n0.5,12 345\n", "'12 345' may be one number or several");
  CHECK(csv_as_read(spaced, {.decimal = '.'}) == "column_1: 5600700 8900100; ");
  CHECK(csv_as_read(spaced, {.separator = ' ', .header = false}).ends_with("column_3: 700 100; "));
  CHECK(csv_as_read("p\n5\u00a0600\n") == "p: 5600; ");
}

TEST_CASE("a column is found by its name in any spelling, or by its number") {
  const ScratchFolder folder;
  const Table table = read_csv(folder.write("t", " Body Mass (g),x,X\n1,2,3\n"));
  for (const char* name : {"Body Mass (g)", "body_mass_g", " BODY MASS G", "1", "-3"}) {
    CHECK(table.column(name).values[0] == 1);
  }
  CHECK(table.column("X").values[0] == 3);
  CHECK_THROWS_WITH(table.column("x "), doctest::Contains("columns 2 and 3"));
  CHECK_THROWS_WITH(table.column("4"), doctest::Contains("1 'Body Mass (g)', 2 'x', 3 'X'"));
}

TEST_CASE("the reference tables have their documented rows" *
          doctest::skip(reference_folder().empty())) {
  const auto read = [](const char* name) { return read_csv(reference_folder() + "/csv/" + name); };
  const Table iris = read("iris.csv"), wine = read("wine_data.csv"), raw = read("penguins_raw.csv");
  CHECK((iris.rows == 150 && iris.columns.size() == 5 && iris.columns[0].values[0] == 5.1));
  CHECK((wine.rows == 178 && wine.columns.size() == 14 && wine.columns[0].values[0] == 14.23));
  CHECK((raw.rows == 344 && raw.columns.size() == 17));
  CHECK(raw.column("stage").categories.word(0) == "Adult, 1 Egg Stage");
  const Vocabulary sexes = read("penguins.csv").column("sex").categories;
  CHECK(sexes.count(0) + sexes.count(1) == 344 - 11);
}

}  // namespace ebb::testing
