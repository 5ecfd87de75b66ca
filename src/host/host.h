/* The functions that main calls to set up the process and the Lua state. */
#pragma once

#include "bind/bind.h"

/* Resets the affinity mask, signals and standard streams, and configures BLAS and malloc. Exits if an
 * address-space limit is too low for BLAS. */
void prepare_process(void);

/* Puts a loader in package.preload for each C module and each embedded Lua file. */
void host_register_library(lua_State *L);

/* Joins the job if an MPI launcher started this process, which then leaves it at exit. */
bool host_join_job(Error *error);

/* Makes Ctrl-C stop whatever this state runs through bgi.core.call. */
void host_catch_interrupts(lua_State *L);
