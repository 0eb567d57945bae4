"""Like the tests of torch-xpu-ops, this runs only from third_party/torch-xpu-ops in a PyTorch tree."""

import os
import sys
import unittest

import minitorch

sys.path.append(os.path.join(os.path.dirname(os.path.abspath(__file__)), "../../../../test"))

from common_operators import REFERENCES, VALUES


class TestOps(unittest.TestCase):
    def test_against_the_references(self):
        for name, reference in REFERENCES.items():
            with self.subTest(name):
                self.assertEqual(minitorch.run(name, VALUES), list(map(reference, VALUES)))


if __name__ == "__main__":
    unittest.main()
