#include <gmp.h>
#include <stdio.h>
int main(void) {
  mpz_t a, b, c;
  mpz_inits(a, b, c, NULL);
  for (unsigned long n = 1; n < 30000; n = n * 3 / 2 + 1) {
    mpz_fac_ui(a, n);
    mpz_fib_ui(b, 7 * n);
    mpz_mul(c, a, b);
    mpz_addmul(c, c, c);
    mpz_sqrt(c, c);
    mpz_tdiv_qr(c, a, c, b);
    mpz_gcd(a, c, b);
    printf("%lu %lu %zu\n", mpz_fdiv_ui(c, 1000000007), mpz_popcount(a), mpz_sizeinbase(c, 10));
  }
  mpz_set_str(a, " 1234567890 1234567890 1234567890 1234567890", 10);
  mpz_nextprime(b, a);
  mpz_powm(c, a, a, b);
  mpz_out_str(stdout, 36, c);
  mpf_t root;
  mpf_init2(root, 400);
  gmp_sscanf("2.5 ff", "%Ff %Zx", root, a);
  mpf_sqrt(root, root);
  gmp_printf("\n%Zd %.100Ff %Zd\n", b, root, a);
  mpz_clears(a, b, c, NULL);
  mpf_clear(root);
}
