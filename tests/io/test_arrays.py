import io
import pickle
import struct
import tracemalloc
import zipfile
from functools import reduce

import numpy as np
import pytest
from scipy import sparse

from hi4d_jax import InputError
from hi4d_jax.config import MAX_FACES
from hi4d_jax.io.arrays import read_arrays
from tests.io.test_bodies import PickledObject, encode_python2

MATRIX = np.arange(12.0).reshape(3, 4)
VALUES = {
    "fortran order": np.asfortranarray(MATRIX),
    "permuted axes": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "big endian": MATRIX.astype(">f4"),
    "booleans": MATRIX > 3,
    "empty": np.zeros((0, 3)),
    "objects": MATRIX.astype(object),
    "scalar": np.int16(3),
    "nested lists": MATRIX.tolist(),
    "list of arrays": list(MATRIX),
    "csr": sparse.csr_array(MATRIX),
    "csc": sparse.csc_matrix(MATRIX),
}


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_read_arrays_decodes_every_pickled_form(tmp_path, protocol):
    texts = {"names": np.array(["male", "féminin"]), "name": "ann", "bytes": b"bob"}
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(VALUES | texts | {(1, 2): {3}}, protocol))
    arrays = read_arrays(path, list(VALUES), string_keys=list(texts))
    for key, value in VALUES.items():
        expected = np.array(value.toarray() if sparse.issparse(value) else value, float)
        np.testing.assert_array_equal(arrays[key], expected, strict=True, err_msg=key)
        assert arrays[key].flags.writeable
    assert [arrays[key].tolist() for key in texts] == [["male", "féminin"], "ann", "bob"]


def test_read_arrays_accepts_the_constant_labels_of_the_largest_scan(tmp_path):
    labels = {"vertices_mask": np.ones(3 * MAX_FACES, np.int8), "faces_mask": np.ones(MAX_FACES, np.int8)}
    np.savez_compressed(tmp_path / "a.npz", **labels, confidence=np.ones(3 * MAX_FACES, np.float16))
    assert (tmp_path / "a.npz").stat().st_size < 100_000
    arrays = read_arrays(tmp_path / "a.npz", [*labels, "confidence"])
    assert [array.sum() for array in arrays.values()] == [3 * MAX_FACES, MAX_FACES, 3 * MAX_FACES]


def assert_rejected_in_little_memory(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.name}.*{message}"):
            read_arrays(path, ["a"], ["b"])
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def encode_header(dtype, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("|i1", (250_000_000,), "too large"),
        ("|i1", (30_000_000,), "too large"),  # only the sum of the two members is
        ("<f8", (10**12, 0), "too large"),
        ("<f8", (-1,), "invalid shape"),
        ("<U100000000", (), "string of over"),
        ([("x", "|i1", (10**9,))], (), "real numbers or strings"),
        ("<c16", (1,), "real numbers or strings"),
    ],
)
def test_read_arrays_rejects_npz_members_by_their_headers(tmp_path, dtype, shape, message):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in ("a.npy", "b.npy"):
            archive.writestr(name, encode_header(dtype, shape))
    assert_rejected_in_little_memory(tmp_path / "a.npz", message)


@pytest.mark.parametrize(
    ("compression", "message"), [(zipfile.ZIP_DEFLATED, "array header"), (zipfile.ZIP_BZIP2, "compression method")]
)
def test_read_arrays_does_not_expand_an_oversized_header(tmp_path, compression, message):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", compression, compresslevel=1) as archive:
        archive.writestr("a.npy", b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**31) + bytes(32_000_000))
    assert_rejected_in_little_memory(tmp_path / "a.npz", message)


class ForgedArray:
    def __init__(self, shape, dtype, data):
        self.state = (1, shape, np.dtype(dtype), False, data)

    def __reduce__(self):
        return *np.zeros(0).__reduce__()[:2], self.state


def encode_sparse_matrix(shape, offsets):
    state = {"data": np.zeros(0), "indices": np.zeros(0, int), "indptr": np.array(offsets), "_shape": shape}
    return encode_python2({"a": PickledObject("scipy.sparse.csr csr_matrix", **state)}) + b"."


INVALID_PICKLES = {
    "huge array": (pickle.dumps({"a": ForgedArray((10**10,), float, b"")}), "too large"),
    "huge object array": (pickle.dumps({"a": ForgedArray((10**9,), object, [])}), "too large"),
    "short object array": (pickle.dumps({"a": ForgedArray((1000,), object, [1, 2])}), "reshape"),
    "huge sparse matrix": (encode_sparse_matrix((1, 200_000_000), [0, 0]), "too large"),
    "sparse offsets": (encode_sparse_matrix((2, 2), [0, 10**9, 0]), "invalid indices"),
    "shared lists": (pickle.dumps({"a": reduce(lambda items, _: 9 * [items], range(12), [1])}), "too large"),
    "shared tuples as a key": (b"\x80\x02})" + 60 * b"2\x86" + b"K\x01s.", "has no a"),
    "memo index": (b"\x80\x02}r\xff\xff\xff\x7f.", "has no a"),
    "modified global": (b"ccopyreg\n_reconstructor\n}b.", "modifies"),
    "other content": (b"\xff", "not a pickle"),
}


@pytest.mark.parametrize("case", INVALID_PICKLES)
def test_read_arrays_rejects_invalid_pickles(tmp_path, case):
    data, message = INVALID_PICKLES[case]
    (tmp_path / "a.pkl").write_bytes(data)
    assert_rejected_in_little_memory(tmp_path / "a.pkl", message)


@pytest.mark.parametrize("opcode", [pickle.BINBYTES8, pickle.BYTEARRAY8, pickle.FRAME])
def test_read_arrays_rejects_a_length_beyond_the_end_of_a_pickle(tmp_path, opcode):
    (tmp_path / "a.pkl").write_bytes(b"\x80\x05" + opcode + struct.pack("<Q", 2**50))
    with pytest.raises(InputError, match="truncated"):
        read_arrays(tmp_path / "a.pkl")
