// The table of op cases: einsum, decompositions and Fourier transforms.
#include "tools/op_table/twin_row.h"

namespace ebb::test {
namespace {

/// Finite differences move one element at a time, which would leave a matrix unsymmetric.
Expr symmetrized(const Expr& a) { return (a + transpose(a)) / 2; }
/// These do not depend on the signs of the vectors.
Expr eigh_parts(const Expr& a) {
  const auto [values, vectors] = eigh(symmetrized(a));
  return concatenate({unsqueeze(values, -2), square(vectors)}, -2);
}
Expr svd_parts(const Expr& a) {
  const auto [u, s, vh] = svd(a);
  return concatenate({flatten(matmul(u, vh), -2), flatten(square(u), -2), s}, -1);
}
Expr qr_parts(const Expr& a) {
  const auto [q, r] = qr(a);
  return concatenate({flatten(q, -2), flatten(r, -2)}, -1);
}

}  // namespace

// clang-format off
Rows algebra_rows() {
  const Input matrix = any({3, 4}), cube = any({2, 3, 2});
  // Positive definite, with eigenvalues and singular values well apart.
  const Input square = given({3, 3}, {4, 1, 0.25, 0.5, 2, -0.5, -0.75, 0.25, 1});
  const Input squares = given({2, 2, 2}, {2, 0.5, 0.25, 1, 1, -0.5, -0.75, 3});
  const Input tall = given({3, 2}, {2, 0.5, -1, 0.25, 1.5, -1});
  const Input wides = given({2, 2, 3}, {2, 0.5, -1, 0.25, 1, 0.5, -0.5, 1, 0.25, 2, 1, -1.5});
  // Sums of these are exact in 16 bits, or small enough to round as one number does.
  const Input signals = given({2, 6}, {1, -0.5, 0.25, 0.75, -1, 0.5, 0.25, 0.5, -0.75, 1, 0, -0.25});
  const Input spectra = given({2, 3, 2}, {1, -0.5, 0.25, 0.75, -1, 0.5, 0.25, 0.5, -0.75, 1, 0, -0.25});
  const Input nine = given({9}, {1, -0.5, 0.25, 0.75, -1, 0.5, 0.25, 0.5, -0.75});
  const Input nines = given({2, 9}, {0.5, 0, -1, 0.25, 0.5, 1, -0.25, 0, 0.75, -0.5, 1, 0, 0.25, 0, -1, 0.5, 0.75, 0});
  return {
    twin("torch.einsum('ij,kj->ki', a, b)", {matrix, any({2, 4})}, OF_X(einsum("ij,kj->ki", x[0], x[1]))),
    twin("torch.einsum('ibj,bjk->bki', a, b)", {cube, any({3, 2, 2})}, OF_X(einsum("ibj, bjk -> bki", x))),
    twin("torch.einsum('iji', a)", {cube}, OF_X(einsum("iji", x))),
    twin("torch.einsum('bAa', a)", {cube}, OF_X(einsum("bAa", x))),
    twin("torch.einsum('...i,...i', a, b)", {any({2, 1, 3}), any({2, 3})}, OF_X(einsum("...i,...i", x))),
    twin("torch.einsum('i...,ji->j', a, b)", {tall, given({2, 1}, {0.5, -1})}, OF_X(einsum("i...,ji->j", x))),
    twin("torch.einsum('i,j,->ji', a, b, c)", {any({2}), any({3}), any({})}, OF_X(einsum("i,j,->ji", x))),
    twin("torch.einsum('bi,bj,iij->b', a, b, c)", {tall, tall, squares}, OF_X(einsum("bi,bj,iij->b", x))),

    twin("linalg.solve_triangular(a, b, upper=False)", {square, any({2, 3, 2})}, OF_X(solve_triangular(x[0], x[1]))),
    twin("linalg.solve_triangular(a, b, upper=True)", {squares, any({2, 2})},
         OF_X(solve_triangular(x[0], x[1], {.upper = true}))),
    twin("linalg.solve_triangular(a, b[:, None], upper=False, unitriangular=True)[:, 0]", {square, any({3})},
         OF_X(solve_triangular(x[0], x[1], {.unitriangular = true}))),
    twin("torch.cholesky_solve(b, a.tril())", {squares, given({2, 1}, {0.5, -1})}, OF_X(cholesky_solve(x[1], x[0]))),
    twin("linalg.cholesky((a + a.mT) / 2)", {square}, OF_X(cholesky(symmetrized(x[0])))),
    twin("linalg.cholesky((a + a.mT) / 2)", {squares}, OF_X(cholesky(symmetrized(x[0])))),
    twin("qr_parts(a)", {tall}, OF_X(qr_parts(x[0]))),
    twin("qr_parts(a)", {wides}, OF_X(qr_parts(x[0]))),
    twin("linalg.qr(a).R", {square}, OF_X(qr(x[0]).r)),
    twin("eigh_parts(a)", {square}, OF_X(eigh_parts(x[0]))),
    twin("eigh_parts(a)", {squares}, OF_X(eigh_parts(x[0]))),
    twin("svd_parts(a)", {tall}, OF_X(svd_parts(x[0]))),
    twin("svd_parts(a)", {wides}, OF_X(svd_parts(x[0]))),
    twin("linalg.svdvals(a)", {square}, OF_X(svd(x[0]).s)),
    twin("linalg.pinv(a)", {tall}, OF_X(pinv(x[0]))),
    twin("linalg.pinv(a)", {wides}, OF_X(pinv(x[0]))),
    twin("linalg.lstsq(a, b).solution", {tall, given({3}, {1, -0.5, 2})}, OF_X(lstsq(x[0], x[1]))),
    twin("linalg.lstsq(a, b).solution", {wides, given({2, 2, 1}, {1, -0.5, 0.25, 1})}, OF_X(lstsq(x[0], x[1]))),
    twin("linalg.matrix_exp(a)", {given({2, 2, 2}, {-1, 2, -1.5, 0.5, 0.25, 0.125, -0.5, 0})}, OF_X(matrix_exp(x[0]))),

    twin("pairs(torch.fft.rfft(a))", {signals}, OF_X(rfft(x[0]))),
    twin("pairs(torch.fft.rfft(a, 7, norm='ortho'))", {signals}, OF_X(rfft(x[0], {.length = 7, .normalized = true}))),
    twin("torch.fft.irfft(torch.view_as_complex(a))", {spectra}, OF_X(irfft(x[0]))),
    twin("torch.fft.irfft(torch.view_as_complex(a), 3, norm='ortho')", {spectra},
         OF_X(irfft(x[0], {.length = 3, .normalized = true}))),
    twin("ifft(fft(a) * fft(b)).real", {nines, nine}, OF_X(circular_convolution(x[0], x[1]))),
    twin("ifft(fft(a).conj() * fft(b)).real", {nines, nine}, OF_X(circular_correlation(x[0], x[1]))),
    twin("pairs(a.stft(4, return_complex=True))", {signals}, OF_X(stft(x[0], 4))),
    twin("pairs(a.stft(5, 2, 2, b, False, normalized=True, return_complex=True))", {any({9}), given({2}, {0.5, 1})},
         OF_X(stft(x[0], 5, {.hop = 2, .window = x[1], .center = false, .normalized = true}))),
    twin("torch.istft(torch.view_as_complex(a), 4)", {any({2, 3, 4, 2})}, OF_X(istft(x[0], 4))),
    twin("torch.istft(torch.view_as_complex(a), 5, 2, 4, b, True, True, length=6)",
         {any({3, 3, 2}), given({4}, {0.5, 1, 0.75, 1.25})},
         OF_X(istft(x[0], 5, {.hop = 2, .window = x[1], .normalized = true, .length = 6}))),
  };
}
// clang-format on

}  // namespace ebb::test
