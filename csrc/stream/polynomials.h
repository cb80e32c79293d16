/* Coefficients, lowest power first, as tools/fit_polynomials.py derives them.
 * tests/c/sweep.c checks the stated errors, float32 rounding included, over every input. */
#ifndef INITFAST_POLYNOMIALS_H
#define INITFAST_POLYNOMIALS_H

#define TERMS(table) ((int)(sizeof(table) / sizeof((table)[0])))

static const float TWO_LN_2 = 0x1.62e430p+0f;

/* -2^47 ln(1 - g / 2^24) = 2^23 TWO_LN_2 g + g LOG_BEND(g), for g in [0, 2^23).
 * The radius that follows is within 2.8e-6 where it exceeds 1, and 6e-6 down to 0.01. */
static const float LOG_BEND[] = {-0x1.8b9e3cp+21f, 0x1.016200p-2f,   0x1.2c6ea6p-27f,
                                 0x1.fc3106p-51f,  -0x1.fd3094p-75f, 0x1.f6c392p-98f};

/* sin(pi x / 2) = 2^23 x SINE(x^2) and cos(pi x / 2) = 2^23 COSINE(x^2), for x in (-1, 1),
 * within 7.5e-7 and 2.5e-7. */
static const float SINE[] = {0x1.921f5cp-23f, -0x1.4ab276p-24f, 0x1.455cd2p-27f, -0x1.1bf7f0p-31f};
static const float COSINE[] = {0x1.fffffep-24f, -0x1.3bd3a4p-23f, 0x1.03bcfcp-25f, -0x1.54f5e8p-29f,
                               0x1.c1f36ap-34f};

/* sqrt(2) erfinv(x) = x QUANTILE(-ln(1 - x^2) / 4), up to 2.6, within 2.5e-6. */
static const float QUANTILE[] = {0x1.40d93cp+0f,  0x1.4ffaeep+0f, 0x1.0c1a1ep-2f, -0x1.b36344p-3f,
                                 -0x1.960d8ap-5f, 0x1.694436p-4f, -0x1.97c02cp-6f};

/* -2 ln(1 - g) = g LOG_RATIO(g), for g in [0, 1/2], within a relative 3e-7. */
static const float LOG_RATIO[] = {0x1.fffffcp+0f, 0x1.000482p+0f, 0x1.53e010p-1f,  0x1.165388p-1f,
                                  0x1.496a1ep-4f, 0x1.8f31d2p+0f, -0x1.12e858p+1f, 0x1.2e4ae0p+1f};

/* The z whose upper tail is exp(-w^2 / 2) is w + t TAIL(t) plus a constant, with
 * t = 8 / (w + 3) - 1, for z >= 0. The slope dz/dw is within 1.4e-6 clamp(w / 8, 1, 3). */
static const float TAIL[] = {-0x1.130616p-1f, -0x1.b51860p-4f,  -0x1.18647cp-4f, -0x1.faf8bcp-7f,
                             -0x1.bf4bb4p-7f, 0x1.fe0e5ap-9f,   -0x1.0a7d1ap-6f, -0x1.dc42aep-8f,
                             0x1.66cf56p-6f,  -0x1.95a906p-11f, -0x1.3f49b2p-6f, 0x1.222778p-7f};

#endif
