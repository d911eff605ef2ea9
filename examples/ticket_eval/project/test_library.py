import unittest
from datetime import date

import library


class LibraryTest(unittest.TestCase):
    def test_a_loan_lasts_three_weeks(self):
        self.assertEqual(library.due_date(date(2025, 3, 3), set()), date(2025, 3, 24))

    def test_each_late_day_is_fined(self):
        self.assertEqual(library.fine(date(2025, 3, 3), date(2025, 3, 7)), 100)

    def test_an_isbn_has_a_check_digit(self):
        self.assertTrue(library.is_isbn10("0-306-40615-2"))
        self.assertFalse(library.is_isbn10("0-306-40615-3"))

    def test_an_article_does_not_count_on_the_shelf(self):
        self.assertEqual(library.shelf_order(["Middlemarch", "The Hobbit"]), ["The Hobbit", "Middlemarch"])

    def test_a_fine_can_be_split(self):
        self.assertEqual(library.instalments(900, 3), [300, 300, 300])

    def test_holds_are_served_in_order(self):
        holds = library.Holds()
        self.assertEqual([holds.place("ada"), holds.place("bo"), holds.serve()], [1, 2, "ada"])
