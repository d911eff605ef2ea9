"""The tests that score each ticket, in a class with the name of its case. The agents' project does not have them."""

import unittest
from datetime import date

import library


class ClosedDays(unittest.TestCase):
    def test_a_loan_ends_on_the_next_open_day(self):
        closed = {date(2025, 12, day) for day in (24, 25, 26, 27, 29)}
        self.assertEqual(library.due_date(date(2025, 12, 3), closed), date(2025, 12, 28))
        self.assertEqual(library.due_date(date(2025, 12, 2), closed), date(2025, 12, 23))


class EarlyReturn(unittest.TestCase):
    def test_a_fine_is_between_nothing_and_the_highest(self):
        returns = [date(2025, 3, 1), date(2025, 3, 10), date(2025, 3, 11), date(2026, 1, 1)]
        self.assertEqual([library.fine(date(2025, 3, 10), day) for day in returns], [0, 0, 25, 1000])


class IsbnWithX(unittest.TestCase):
    def test_only_the_check_digit_can_be_ten(self):
        self.assertTrue(library.is_isbn10("0-8044-2957-X"))
        self.assertTrue(library.is_isbn10("0-306-40615-2"))
        for wrong in ("0-306-40615-X", "X000000001", "0-8044-2957-Y", ""):
            self.assertFalse(library.is_isbn10(wrong), wrong)


class ShelfOrder(unittest.TestCase):
    def test_only_one_whole_article_is_passed_over(self):
        shelf = ["The A to Z", "Anna Karenina", "Atonement", "An Echo", "A Month", "Theft", "the Waves"]
        self.assertEqual(library.shelf_order(shelf[::-1]), shelf)


class Instalments(unittest.TestCase):
    def test_the_payments_add_up_and_are_as_even_as_can_be(self):
        self.assertEqual(library.instalments(1000, 3), [334, 333, 333])
        self.assertEqual(library.instalments(1000, 6), [167, 167, 167, 167, 166, 166])
        self.assertEqual(library.instalments(2, 3), [1, 1, 0])


class DoubleHold(unittest.TestCase):
    def test_asking_again_keeps_a_members_place(self):
        holds = library.Holds()
        self.assertEqual([holds.place(member) for member in ("ada", "bo", "ada", "cy")], [1, 2, 1, 3])
        self.assertEqual([holds.serve(), holds.place("ada")], ["ada", 3])
        self.assertEqual([holds.serve() for _ in range(4)], ["bo", "cy", "ada", None])


if __name__ == "__main__":
    unittest.main()
