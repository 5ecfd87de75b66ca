/* What the generated kernels are made of. A value is a function f<V>(i) that gives V adjacent elements from element i,
 * which is a multiple of V. Indices are unsigned, so a negative stride works by wraparound. */
using Index = unsigned;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define EACH(j, count) _Pragma("unroll") for (Index j = 0; j < (count); j++)

#include "special.h"

#define log_gamma lgamma
#define POINTWISE(name, inputs, value, ...)                                                                            \
    template <class real> INLINE real op_##name(real a, real b, real c) {                                              \
        return value;                                                                                                  \
    }
#include "pointwise.def"

template <class T, Index V> struct alignas(V * sizeof(T) < 16 ? V * sizeof(T) : 16) Pack {
    T at[V];
    INLINE T &operator[](Index j) {
        return at[j];
    }
};

template <Index V, class T> INLINE Pack<T, V> repeat(T number) {
    Pack<T, V> y;
    EACH(j, V) y[j] = number;
    return y;
}

/* A value with one element for each ROW of the kernel's is stored by the row's first thread. */
template <Index ROW, class T, Index V> INLINE void store(T *array, Index i, Pack<T, V> value) {
    if (i % ROW == 0)
        *(Pack<T, V> *)(array + i / ROW) = value;
}

struct Sum {
    template <class T> static INLINE T identity() {
        return 0;
    }
    template <class T> static INLINE T apply(T a, T b) {
        return a + b;
    }
};

struct Max {
    template <class T> static INLINE T identity() {
        return __longlong_as_double(0xfff0000000000000);
    }
    template <class T> static INLINE T apply(T a, T b) {
        return op_maximum(a, b, b);
    }
};

template <class Combine, class T, Index V> INLINE void combine_into(Pack<T, V> &total, Pack<T, V> term) {
    EACH(j, V) total[j] = Combine::apply(total[j], term[j]);
}

template <class Combine, class T, Index V> INLINE Pack<T, 1> fold(Pack<T, V> terms) {
    EACH(j, V - 1) terms[0] = Combine::apply(terms[0], terms[j + 1]);
    return {terms[0]};
}

/* Combines the lanes at distances LANE_STRIDE, 2 LANE_STRIDE... within a run of SPAN. All lanes get the result. */
template <class Combine, Index LANE_STRIDE, Index SPAN, class T, Index V>
INLINE Pack<T, V> reduce_across_lanes(Pack<T, V> own) {
    Index lane_mask = ~0u >> (32 - SPAN) << (threadIdx.x % 32 / SPAN * SPAN);
#pragma unroll
    for (Index step = LANE_STRIDE; step < SPAN; step *= 2)
        EACH(j, V) own[j] = Combine::apply(own[j], __shfl_xor_sync(lane_mask, own[j], step));
    return own;
}

#define VALUE(name, T) template <Index V> INLINE Pack<T, V> name(Index i)

#define SCALAR_FALLBACK(name, T)                                                                                       \
    {                                                                                                                  \
        Pack<T, V> y;                                                                                                  \
        EACH(j, V) y[j] = name<1>(i + j)[0];                                                                           \
        return y;                                                                                                      \
    }

#define LITERAL(name, T, bits)                                                                                         \
    VALUE(name, T) {                                                                                                   \
        return repeat<V>((T)__longlong_as_double(bits));                                                               \
    }

#define ARRAY(name, T, array)                                                                                          \
    VALUE(name, T) {                                                                                                   \
        return *(const Pack<T, V> *)(array + i);                                                                       \
    }

/* A fused value in registers, which a thread reads only at the indices that it has just computed. */
#define REGISTER(name, T, width)                                                                                       \
    Pack<T, width> register_##name;                                                                                    \
    VALUE(name, T) {                                                                                                   \
        return register_##name;                                                                                        \
    }

#define VIEW(name, T, source, run, repeats, index)                                                                     \
    VALUE(name, T) {                                                                                                   \
        if constexpr (V > run)                                                                                         \
            SCALAR_FALLBACK(name, T)                                                                                   \
        else if constexpr (repeats)                                                                                    \
            return repeat<V>(source<1>(index)[0]);                                                                     \
        else                                                                                                           \
            return source<V>(index);                                                                                   \
    }

#define CONCAT(name, T, left, left_length, right, right_length)                                                        \
    VALUE(name, T) {                                                                                                   \
        Index row = i / (left_length + right_length), column = i % (left_length + right_length);                       \
        if constexpr (left_length % V || right_length % V)                                                             \
            SCALAR_FALLBACK(name, T)                                                                                   \
        else                                                                                                           \
            return column < left_length ? left<V>(row * left_length + column)                                          \
                                        : right<V>(row * right_length + column - left_length);                         \
    }

/* Finds the element that a view maps to index i, if any, by dividing by its strides in descending order. */
#define SCATTER(name, T, source, run, lowest, axes)                                                                    \
    VALUE(name, T) {                                                                                                   \
        if constexpr (V > run)                                                                                         \
            SCALAR_FALLBACK(name, T)                                                                                   \
        else {                                                                                                         \
            Index rest = i - lowest, from = 0, steps;                                                                  \
            bool inside = i >= lowest;                                                                                 \
            axes return inside && rest == 0 ? source<V>(from) : repeat<V>((T)0);                                       \
        }                                                                                                              \
    }

#define AXIS(size, stride, inner)                                                                                      \
    steps = rest / (stride < 0 ? -(stride) : stride);                                                                  \
    rest %= stride < 0 ? -(stride) : stride;                                                                           \
    inside &= steps < size;                                                                                            \
    from += (stride < 0 ? size - 1 - steps : steps) * inner;

#define LOOP(name, T, source, Combine, length, results, inner)                                                         \
    VALUE(name, T) {                                                                                                   \
        if constexpr (inner ? V > 1 : results % V != 0)                                                                \
            SCALAR_FALLBACK(name, T)                                                                                   \
        else {                                                                                                         \
            __builtin_assume(i < results);                                                                             \
            Pack<T, V> y = source<V>(inner ? i * length : i);                                                          \
            EACH(r, length - 1)                                                                                        \
            combine_into<Combine>(y, source<V>(inner ? i * length + r + 1 : (r + 1) * results + i));                   \
            return y;                                                                                                  \
        }                                                                                                              \
    }

/* The reduction of the row that holds the kernel's element i. The threads of a row call it together. */
#define ROW(name, T, source, Combine, length)                                                                          \
    INLINE Pack<T, 1> name(Index i) {                                                                                  \
        return reduce_across_lanes<Combine, 1, length / WIDTH>(fold<Combine>(source<WIDTH>(i)));                       \
    }
