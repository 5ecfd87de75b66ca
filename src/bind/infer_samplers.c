/* bgi.core.samplers: SMC, Markov chains and L-BFGS on a target. Samplers have step(), points(), status(), and state(),
 * which returns a vector that state(vector) restores. */
#include "bind/infer.h"

#include "infer/chains.h"
#include "infer/lbfgs.h"
#include "infer/nuts.h"
#include "infer/smc.h"

#define SMC_TYPE "bgi.Smc"
#define CHAINS_TYPE "bgi.Chains"
#define SEARCH_TYPE "bgi.Search"

typedef struct {
    Target target;
    Smc smc;
} BoundSmc;

typedef struct {
    Target target;
    Chains chains;
} BoundChains;

static const luaL_Reg NO_METHODS[] = {{NULL, NULL}};

static int save_or_restore_state(lua_State *L, Target *target, void (*serialize)(Target *target, State *state)) {
    State size = {0};
    serialize(target, &size);
    bool restoring = !lua_isnoneornil(L, 2);
    Tensor *elements = restoring ? bind_check_float64(L, 2, "sample") : bind_new_tensor(L, &SHAPE(size.used), FLOAT64);
    if (tensor_count(elements) != size.used)
        bind_raise(L, "sample: the saved state is of another sampler");
    serialize(target, &(State){elements->data, 0, restoring});
    return 1;
}

static void serialize_smc(Target *target, State *state) {
    smc_serialize(&((BoundSmc *)target)->smc, state);
}

static int save_or_restore_smc(lua_State *L) {
    return save_or_restore_state(L, target_check(L, SMC_TYPE), serialize_smc);
}

static int step_smc(lua_State *L) {
    BoundSmc *bound = (BoundSmc *)target_check(L, SMC_TYPE);
    Error error;
    bound->target.ready = false;
    target_finish(L, &bound->target, smc_step(&bound->smc, &error), &error);
    return 0;
}

static int get_smc_points(lua_State *L) {
    const BoundSmc *bound = (BoundSmc *)target_check(L, SMC_TYPE);
    return target_push_points(L, &bound->target, bound->smc.pool);
}

static int get_smc_status(lua_State *L) {
    const BoundSmc *bound = (BoundSmc *)target_check(L, SMC_TYPE);
    const Smc *smc = &bound->smc;
    target_push_status(L, &bound->target);
    set_status_field(L, "temperature", bound->target.density.temperature);
    set_status_field(L, "step", smc->mutation.hmc.step);
    set_status_field(L, "leapfrogs", smc->mutation.hmc.leapfrogs);
    set_status_field(L, "acceptance", smc->mutation.hmc.acceptance);
    Tensor *evidence = bind_new_tensor(L, &SHAPE(smc->settings.groups), FLOAT64);
    vector_copy(smc->settings.groups, evidence->data, smc->log_evidence);
    lua_setfield(L, -2, "log_evidence");
    return 1;
}

/* smc(target, rng, settings) */
static int create_smc(lua_State *L) {
    static const luaL_Reg METHODS[] = {{"step", step_smc},
                                       {"get_points", get_smc_points},
                                       {"get_status", get_smc_status},
                                       {"serialize", save_or_restore_smc},
                                       {NULL, NULL}};
    Rng rng = *bind_check_rng(L, 2);
    SmcSettings settings = {.groups = (int64_t)check_setting(L, 3, "groups", 2, 1024),
                            .particles = (int64_t)check_setting(L, 3, "particles", 4, MAX_WALKERS),
                            .snapshots = (int64_t)check_setting(L, 3, "snapshots", 1, 64),
                            .target_ess_fraction = check_setting(L, 3, "target_ess_fraction", 0.01, 0.99),
                            .effort = check_setting(L, 3, "effort", 0.01, 1000)};
    BoundSmc *bound =
        (BoundSmc *)target_push(L, 1, settings.groups * settings.particles, sizeof *bound, SMC_TYPE, METHODS);
    Target *target = &bound->target;
    luaL_argcheck(L, target->density.normal_prior, 1, "SMC starts from a normal prior");
    Error error;
    target_finish(L, target, smc_start(&bound->smc, &target->density, &settings, rng, &target->arena, &error), &error);
    bind_report_bytes(L, (size_t)target->arena.bytes);
    return 1;
}

static void serialize_chains(Target *target, State *state) {
    chains_serialize(&((BoundChains *)target)->chains, state);
}

static int save_or_restore_chains(lua_State *L) {
    return save_or_restore_state(L, target_check(L, CHAINS_TYPE), serialize_chains);
}

static int step_chains(lua_State *L) {
    BoundChains *bound = (BoundChains *)target_check(L, CHAINS_TYPE);
    Error error;
    bound->target.ready = false;
    target_finish(L, &bound->target, chains_step(&bound->chains, &error), &error);
    return 0;
}

static int get_chains_points(lua_State *L) {
    const BoundChains *bound = (BoundChains *)target_check(L, CHAINS_TYPE);
    return target_push_points(L, &bound->target, bound->chains.ensemble.points);
}

static int get_chains_status(lua_State *L) {
    const BoundChains *bound = (BoundChains *)target_check(L, CHAINS_TYPE);
    const Chains *chains = &bound->chains;
    int64_t draw_count = max64(1, chains->iteration - chains->settings.warmup) * chains->settings.chains;
    target_push_status(L, &bound->target);
    set_status_field(L, "divergences", (double)chains->divergences);
    set_status_field(L, "max_depth_count", (double)chains->max_depth_count);
    set_status_field(L, "acceptance", chains->acceptance / (double)draw_count);
    set_status_field(L, "step", chains->ensemble.walkers[0].step);
    return 1;
}

/* chains(target, rng, settings, starts, method) */
static int create_chains(lua_State *L) {
    static const luaL_Reg METHODS[] = {{"step", step_chains},
                                       {"get_points", get_chains_points},
                                       {"get_status", get_chains_status},
                                       {"serialize", save_or_restore_chains},
                                       {NULL, NULL}};
    static const char *const NAMES[] = {[CHAINS_NUTS] = "nuts", [CHAINS_HMC] = "hmc", [CHAINS_PCN] = "pcn", NULL};
    Rng rng = *bind_check_rng(L, 2);
    const Tensor *starts = target_check_positions(L, 4);
    ChainSettings settings = {.method = (ChainMethod)luaL_checkoption(L, 5, NULL, NAMES),
                              .chains = starts->shape.dim[0],
                              .warmup = (int64_t)check_setting(L, 3, "warmup", 0, 1e9),
                              .step = check_setting(L, 3, "step", 1e-100, 1e100),
                              .acceptance = check_setting(L, 3, "acceptance", 0.01, 0.999)};
    if (settings.method == CHAINS_HMC)
        settings.leapfrogs = (int)check_setting(L, 3, "leapfrogs", 1, 1e6);
    if (settings.method == CHAINS_NUTS)
        settings.depth = (int)check_setting(L, 3, "depth", 1, MAX_DEPTH);
    lua_getfield(L, 3, "adapt_metric");
    settings.adapt_metric = lua_toboolean(L, -1);
    BoundChains *bound = (BoundChains *)target_push(L, 1, settings.chains, sizeof *bound, CHAINS_TYPE, METHODS);
    Target *target = &bound->target;
    target_check_dimension(L, target, starts);
    luaL_argcheck(L, settings.method != CHAINS_PCN || target->density.normal_prior, 1, "pCN needs a normal prior");
    Error error;
    bool ok = chains_start(&bound->chains, &target->density, &settings, starts->data, rng, &target->arena, &error);
    target_finish(L, target, ok, &error);
    bind_report_bytes(L, (size_t)target->arena.bytes);
    return 1;
}

/* maximize_lbfgs(target, starts, { evaluations, tolerance }) returns the final positions, log p there, and the status.
 * With one evaluation it returns log p at the starts. */
static int maximize_lbfgs(lua_State *L) {
    const Tensor *starts = target_check_positions(L, 2);
    int64_t count = starts->shape.dim[0];
    int evaluations = (int)check_setting(L, 3, "evaluations", 1, 1e9);
    double tolerance = check_setting(L, 3, "tolerance", 0, 1e300);
    Target *target = target_push(L, 1, count, sizeof *target, SEARCH_TYPE, NO_METHODS);
    target_check_dimension(L, target, starts);
    Matrix positions = {count, starts->shape.dim[1], bind_new_tensor(L, &starts->shape, FLOAT64)->data, false};
    double *log_densities = bind_new_tensor(L, &SHAPE(count), FLOAT64)->data;
    vector_copy(tensor_count(starts), positions.at, starts->data);
    Error error;
    bool ok = lbfgs_maximize(&target->density, positions, evaluations, tolerance, log_densities, &error);
    arena_free(&target->arena);
    target_finish(L, target, ok, &error);
    target_push_status(L, target);
    return 3;
}

int bind_open_samplers(lua_State *L) {
    static const luaL_Reg FUNCTIONS[] = {
        {"smc", create_smc}, {"chains", create_chains}, {"maximize_lbfgs", maximize_lbfgs}, {NULL, NULL}};
    luaL_newlib(L, FUNCTIONS);
    return 1;
}
