/* Special functions that the C library lacks. The file includes nothing, so that the GPU's compiler can read it too. */

/* The derivative of order n + 1 of log gamma, for x > 0 and integer 0 <= n <= 32. The recurrence increases x until the
 * asymptotic series is accurate (Abramowitz and Stegun, 6.4.6 and 6.4.11). */
static inline double polygamma(double x, double n) {
    if (!(x > 0 && n >= 0 && n <= 32 && n == floor(n)))
        return sqrt(-1.0);
    const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730};
    double factorial = tgamma(n + 1), sum = 0;
    while (x < 16 + 2 * n) {
        sum += factorial / pow(x, n + 1);
        x += 1;
    }
    sum += (n == 0 ? -log(x) : factorial / n / pow(x, n)) + factorial / 2 / pow(x, n + 1);
    double term = factorial * (n + 1) / 2 / pow(x, n + 2);
    for (int k = 1; k <= 6; k++) {
        sum += bernoulli[k - 1] * term;
        term *= (2 * k + n) * (2 * k + n + 1) / ((2 * k + 1) * (2 * k + 2) * x * x);
    }
    return fmod(n, 2.0) == 0 ? -sum : sum;
}
