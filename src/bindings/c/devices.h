#ifndef HLOLIFT_DEVICES_DECLARED
#define HLOLIFT_DEVICES_DECLARED
/* Fills the list with a context for each device, each of so many threads; 0 shares out the cores. Call the model once
 * with each, on threads of your own. After a call has failed, so does every later one on these contexts. */
void hlolift_contexts_for_devices(uint32_t devices, uint32_t threads, hlolift_context **list);
#endif

#ifdef MPI_VERSION
/* The context of the device whose number is this process's rank. All ranks make theirs together, and free it before
 * MPI_Finalize. A device that fails ends the job. Only a compiler that is built with MPI has this in its runtime. */
hlolift_context *hlolift_context_for_mpi(MPI_Comm communicator, uint32_t threads);
#endif
